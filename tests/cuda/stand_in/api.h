/* The part of CUDA's driver API that the stand-in offers, declared without the toolkit and without plait's own
 * declarations. ../declarations.cu compares these tables with cuda.h. */
#ifndef STAND_IN_API_H
#define STAND_IN_API_H

#include <stddef.h>
#include <stdint.h>

/* X(constant, value) */
#define API_RESULTS(X)                                                                                                 \
  X(CUDA_SUCCESS, 0)                                                                                                   \
  X(CUDA_ERROR_INVALID_VALUE, 1)                                                                                       \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                                       \
  X(CUDA_ERROR_NOT_INITIALIZED, 3)                                                                                     \
  X(CUDA_ERROR_NO_DEVICE, 100)                                                                                         \
  X(CUDA_ERROR_INVALID_DEVICE, 101)                                                                                    \
  X(CUDA_ERROR_INVALID_IMAGE, 200)                                                                                     \
  X(CUDA_ERROR_INVALID_CONTEXT, 201)                                                                                   \
  X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                                                                                 \
  X(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, 217)                                                                           \
  X(CUDA_ERROR_INVALID_HANDLE, 400)                                                                                    \
  X(CUDA_ERROR_NOT_FOUND, 500)                                                                                         \
  X(CUDA_ERROR_NOT_READY, 600)                                                                                         \
  X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                                                                   \
  X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)                                                                       \
  X(CUDA_ERROR_NOT_SUPPORTED, 801)                                                                                     \
  X(CUDA_ERROR_UNKNOWN, 999)

#define API_DEVICE_ATTRIBUTES(X)                                                                                       \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                                      \
  X(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 33)                                                                                \
  X(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 34)                                                                             \
  X(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 50)                                                                             \
  X(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 41)                                                                        \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                                                  \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)

#define API_POINTER_ATTRIBUTES(X)                                                                                      \
  X(CU_POINTER_ATTRIBUTE_CONTEXT, 1)                                                                                   \
  X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                                               \
  X(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3)                                                                            \
  X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                                                                                 \
  X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                                                                \
  X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                                            \
  X(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, 10)                                                               \
  X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                                                                         \
  X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)

#define API_CAPTURE_MODES(X)                                                                                           \
  X(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)                                                                                  \
  X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                                                                            \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)

#define API_CAPTURE_STATUSES(X)                                                                                        \
  X(CU_STREAM_CAPTURE_STATUS_NONE, 0)                                                                                  \
  X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)

#define API_CONSTANTS(X)                                                                                               \
  X(CU_MEMORYTYPE_HOST, 1)                                                                                             \
  X(CU_MEMORYTYPE_DEVICE, 2)                                                                                           \
  X(CU_STREAM_NON_BLOCKING, 1)                                                                                         \
  X(CU_EVENT_BLOCKING_SYNC, 1)                                                                                         \
  X(CU_EVENT_DISABLE_TIMING, 2)                                                                                        \
  X(CU_STREAM_WAIT_VALUE_GEQ, 0)                                                                                       \
  X(CU_STREAM_WAIT_VALUE_EQ, 1)                                                                                        \
  X(CU_STREAM_WAIT_VALUE_AND, 2)                                                                                       \
  X(CU_MEMHOSTALLOC_PORTABLE, 1)                                                                                       \
  X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                                                                                      \
  X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                                                                             \
  X(CU_IPC_HANDLE_SIZE, 64)

/* X(symbol, parameters) */
#define API_CALLS(X)                                                                                                   \
  X(cuInit, (unsigned flags))                                                                                          \
  X(cuDriverGetVersion, (int *version))                                                                                \
  X(cuGetErrorName, (CUresult result, const char **name))                                                              \
  X(cuDeviceGetCount, (int *count))                                                                                    \
  X(cuDeviceGet, (CUdevice * device, int ordinal))                                                                     \
  X(cuDeviceGetName, (char *name, int capacity, CUdevice device))                                                      \
  X(cuDeviceTotalMem_v2, (size_t * bytes, CUdevice device))                                                            \
  X(cuDeviceGetAttribute, (int *value, CUdevice_attribute attribute, CUdevice device))                                 \
  X(cuDeviceCanAccessPeer, (int *can, CUdevice device, CUdevice peer))                                                 \
  X(cuDevicePrimaryCtxRetain, (CUcontext * primary, CUdevice device))                                                  \
  X(cuDevicePrimaryCtxRelease_v2, (CUdevice device))                                                                   \
  X(cuCtxCreate_v2, (CUcontext * made, unsigned flags, CUdevice device))                                               \
  X(cuCtxGetCurrent, (CUcontext * found))                                                                              \
  X(cuCtxSetCurrent, (CUcontext chosen))                                                                               \
  X(cuCtxPushCurrent_v2, (CUcontext chosen))                                                                           \
  X(cuCtxPopCurrent_v2, (CUcontext * popped))                                                                          \
  X(cuCtxGetDevice, (CUdevice * device))                                                                               \
  X(cuCtxGetStreamPriorityRange, (int *least, int *greatest))                                                          \
  X(cuCtxEnablePeerAccess, (CUcontext peer, unsigned flags))                                                           \
  X(cuCtxSynchronize, (void))                                                                                          \
  X(cuMemAlloc_v2, (CUdeviceptr * address, size_t bytes))                                                              \
  X(cuMemFree_v2, (CUdeviceptr address))                                                                               \
  X(cuMemHostAlloc, (void **host, size_t bytes, unsigned flags))                                                       \
  X(cuMemFreeHost, (void *host))                                                                                       \
  X(cuPointerGetAttribute, (void *value, CUpointer_attribute attribute, CUdeviceptr address))                          \
  X(cuPointerGetAttributes, (unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address))     \
  X(cuIpcGetMemHandle, (CUipcMemHandle * handle, CUdeviceptr address))                                                 \
  X(cuIpcOpenMemHandle_v2, (CUdeviceptr * address, CUipcMemHandle handle, unsigned flags))                             \
  X(cuIpcCloseMemHandle, (CUdeviceptr address))                                                                        \
  X(cuStreamCreate, (CUstream * handle, unsigned flags))                                                               \
  X(cuStreamCreateWithPriority, (CUstream * handle, unsigned flags, int priority))                                     \
  X(cuStreamDestroy_v2, (CUstream handle))                                                                             \
  X(cuStreamGetCtx, (CUstream handle, CUcontext * owner))                                                              \
  X(cuStreamGetPriority, (CUstream handle, int *priority))                                                             \
  X(cuStreamQuery, (CUstream handle))                                                                                  \
  X(cuStreamSynchronize, (CUstream handle))                                                                            \
  X(cuStreamWaitEvent, (CUstream handle, CUevent awaited, unsigned flags))                                             \
  X(cuStreamWaitValue32_v2, (CUstream handle, CUdeviceptr address, uint32_t value, unsigned flags))                    \
  X(cuStreamWriteValue32_v2, (CUstream handle, CUdeviceptr address, uint32_t value, unsigned flags))                   \
  X(cuStreamBeginCapture_v2, (CUstream handle, CUstreamCaptureMode mode))                                              \
  X(cuStreamEndCapture, (CUstream handle, CUgraph * graph))                                                            \
  X(cuStreamIsCapturing, (CUstream handle, CUstreamCaptureStatus * status))                                            \
  X(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode * mode))                                                   \
  X(cuEventCreate, (CUevent * made, unsigned flags))                                                                   \
  X(cuEventDestroy_v2, (CUevent ended))                                                                                \
  X(cuEventRecord, (CUevent recorded, CUstream handle))                                                                \
  X(cuEventQuery, (CUevent asked))                                                                                     \
  X(cuEventSynchronize, (CUevent awaited))                                                                             \
  X(cuEventElapsedTime, (float *milliseconds, CUevent start, CUevent end))                                             \
  X(cuMemcpyAsync, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream handle))                                  \
  X(cuMemcpyHtoDAsync_v2, (CUdeviceptr to, const void *from, size_t bytes, CUstream handle))                           \
  X(cuMemcpyDtoHAsync_v2, (void *to, CUdeviceptr from, size_t bytes, CUstream handle))                                 \
  X(cuMemcpyDtoDAsync_v2, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream handle))                           \
  X(cuMemsetD8Async, (CUdeviceptr to, unsigned char value, size_t bytes, CUstream handle))                             \
  X(cuLaunchHostFunc, (CUstream handle, CUhostFn function, void *argument))                                            \
  X(cuModuleLoadData, (CUmodule * loaded, const void *image))                                                          \
  X(cuModuleGetFunction, (CUfunction * function, CUmodule loaded, const char *name))                                   \
  X(cuLaunchKernel,                                                                                                    \
    (CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,       \
     unsigned block_z, unsigned shared_bytes, CUstream handle, void **parameters, void **extra))

/* After cuda.h only the tables are wanted. */
#ifndef CUDA_VERSION

#define API_ENUMERATE(constant, value) constant = (value),
typedef enum CUresult { API_RESULTS(API_ENUMERATE) } CUresult;
typedef enum CUdevice_attribute { API_DEVICE_ATTRIBUTES(API_ENUMERATE) } CUdevice_attribute;
typedef enum CUpointer_attribute { API_POINTER_ATTRIBUTES(API_ENUMERATE) } CUpointer_attribute;
typedef enum CUstreamCaptureMode { API_CAPTURE_MODES(API_ENUMERATE) } CUstreamCaptureMode;
typedef enum CUstreamCaptureStatus { API_CAPTURE_STATUSES(API_ENUMERATE) } CUstreamCaptureStatus;
enum { API_CONSTANTS(API_ENUMERATE) };

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUgraph_st *CUgraph;
typedef void (*CUhostFn)(void *argument);
typedef struct CUipcMemHandle {
  char reserved[CU_IPC_HANDLE_SIZE];
} CUipcMemHandle;

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

#define API_DECLARE(symbol, parameters) __attribute__((visibility("default"))) CUresult symbol parameters;
API_CALLS(API_DECLARE)

#endif
#endif
