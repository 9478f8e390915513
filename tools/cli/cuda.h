/* The CUDA driver's calls that the command makes itself, as a user's program would. */
#ifndef PLAIT_TOOLS_CUDA_H
#define PLAIT_TOOLS_CUDA_H

#include <plait.h>

enum { CUDA_STREAM_NON_BLOCKING = 1, CUDA_CAPABILITY_MAJOR = 75, CUDA_CAPABILITY_MINOR = 76 };

/* X(name, the suffix of its symbol, parameters). Device addresses are pointers, which are passed as CUdeviceptr is. */
#define CUDA_CALLS(X)                                                                                                  \
  X(cuGetErrorName, "", (int result, const char **name))                                                               \
  X(cuDriverGetVersion, "", (int *version))                                                                            \
  X(cuDeviceGet, "", (int *device, int ordinal))                                                                       \
  X(cuDeviceGetName, "", (char *name, int capacity, int device))                                                       \
  X(cuDeviceTotalMem, "_v2", (size_t * bytes, int device))                                                             \
  X(cuDeviceGetAttribute, "", (int *value, int attribute, int device))                                                 \
  X(cuDevicePrimaryCtxRetain, "", (void **context, int device))                                                        \
  X(cuCtxSetCurrent, "", (void *context))                                                                              \
  X(cuStreamCreate, "", (void **stream, unsigned flags))                                                               \
  X(cuStreamSynchronize, "", (void *stream))                                                                           \
  X(cuStreamDestroy, "_v2", (void *stream))                                                                            \
  X(cuEventCreate, "", (void **event, unsigned flags))                                                                 \
  X(cuEventRecord, "", (void *event, void *stream))                                                                    \
  X(cuEventSynchronize, "", (void *event))                                                                             \
  X(cuEventElapsedTime, "", (float *milliseconds, void *start, void *end))                                             \
  X(cuEventDestroy, "_v2", (void *event))                                                                              \
  X(cuMemAlloc, "_v2", (void **address, size_t bytes))                                                                 \
  X(cuMemFree, "_v2", (void *address))                                                                                 \
  X(cuMemcpyHtoDAsync, "_v2", (void *to, const void *from, size_t bytes, void *stream))                                \
  X(cuMemcpyDtoHAsync, "_v2", (void *to, const void *from, size_t bytes, void *stream))

typedef struct cuda_calls {
#define CUDA_DECLARE(name, suffix, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
  CUDA_CALLS(CUDA_DECLARE)
#undef CUDA_DECLARE
} cuda_calls;

/* Filled once cuda_open has succeeded. */
extern cuda_calls cuda;

/* Loads the driver and counts the devices. On failure plait_last_error() says why. */
plait_status cuda_open(int *device_count);

/* Makes a call, and fails the command unless it succeeds. */
#define CUDA(name, ...) cuda_require(#name, cuda.name(__VA_ARGS__))
void cuda_require(const char *name, int result);

#endif
