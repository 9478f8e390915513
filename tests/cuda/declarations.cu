/* Compiles only if plait's declarations of the driver, and the stand-in's, agree with the toolkit's cuda.h. */
#include <cuda.h>
#include <cudaTypedefs.h>
#include <string_view>
#include <type_traits>

#include "device/driver/cuda_library.h"
#include "stand_in/api.h"

/* plait declares handles and enumerations by their representation, so that is what is compared. */
template <class Own, class Real> constexpr bool passes_as() {
  using own = std::remove_cv_t<Own>;
  using real = std::remove_cv_t<Real>;
  if constexpr (std::is_void_v<own> || std::is_void_v<real>)
    return std::is_void_v<own>;
  else if constexpr (std::is_pointer_v<own> && std::is_pointer_v<real>)
    return passes_as<std::remove_pointer_t<own>, std::remove_pointer_t<real>>();
  else
    return sizeof(own) == sizeof(real) && std::is_pointer_v<own> == std::is_pointer_v<real> &&
           std::is_class_v<own> == std::is_class_v<real> && !std::is_floating_point_v<real>;
}

template <class... Own, class... Real> constexpr bool agree(int (*)(Own...), CUresult (*)(Real...)) {
  return (passes_as<Own, Real>() && ...);
}

#define EXPANDED(name) #name
#define CHECK_PLAIT_CALL(name, suffix, parameters)                                                                     \
  static_assert(std::string_view(#name suffix) == EXPANDED(name), #name " has another symbol");                        \
  static_assert(agree((int(*) parameters) nullptr, (decltype(&name))nullptr), #name " has other parameters");
CUDA_CALLS(CHECK_PLAIT_CALL)

/* What each of plait's constants stands for. constants.h, which the build makes from driver.h, checks every one. */
#define MEANING_CUDA_NOT_READY CUDA_ERROR_NOT_READY
#define MEANING_CUDA_OUT_OF_MEMORY CUDA_ERROR_OUT_OF_MEMORY
#define MEANING_CUDA_STREAM_PER_THREAD CU_STREAM_PER_THREAD
#define MEANING_CUDA_STREAM_NON_BLOCKING CU_STREAM_NON_BLOCKING
#define MEANING_CUDA_EVENT_DISABLE_TIMING CU_EVENT_DISABLE_TIMING
#define MEANING_CUDA_HOST_PORTABLE CU_MEMHOSTALLOC_PORTABLE
#define MEANING_CUDA_HOST_DEVICE_MAP CU_MEMHOSTALLOC_DEVICEMAP
#define MEANING_CUDA_IPC_LAZY_PEER_ACCESS CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
#define MEANING_CUDA_WAIT_GREATER_OR_EQUAL CU_STREAM_WAIT_VALUE_GEQ
#define MEANING_CUDA_CAPTURE_MODE_RELAXED CU_STREAM_CAPTURE_MODE_RELAXED
#define MEANING_CUDA_POINTER_MEMORY_TYPE CU_POINTER_ATTRIBUTE_MEMORY_TYPE
#define MEANING_CUDA_POINTER_IS_MANAGED CU_POINTER_ATTRIBUTE_IS_MANAGED
#define MEANING_CUDA_POINTER_DEVICE_ORDINAL CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
#define MEANING_CUDA_MULTIPROCESSOR_COUNT CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
#define MEANING_CUDA_PCI_BUS CU_DEVICE_ATTRIBUTE_PCI_BUS_ID
#define MEANING_CUDA_PCI_DEVICE CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID
#define MEANING_CUDA_PCI_DOMAIN CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID
#define MEANING_CUDA_MEMORY_DEVICE CU_MEMORYTYPE_DEVICE

/* The special streams are integers that the header casts to pointers. */
#define CUstream uintptr_t
#define CHECK_PLAIT_CONSTANT(name) static_assert((int)name == (int)MEANING_##name, #name " has another value");
#include "constants.h"
static_assert(CU_STREAM_LEGACY == 1 && CU_STREAM_PER_THREAD == 2);
#undef CUstream

#define CHECK_CONSTANT(name, value) static_assert(name == value, #name " has another value");
API_RESULTS(CHECK_CONSTANT)
API_DEVICE_ATTRIBUTES(CHECK_CONSTANT)
API_POINTER_ATTRIBUTES(CHECK_CONSTANT)
API_CAPTURE_MODES(CHECK_CONSTANT)
API_CAPTURE_STATUSES(CHECK_CONSTANT)
API_CONSTANTS(CHECK_CONSTANT)

/* The driver keeps these symbols, but cuda.h has moved on to later versions, which older drivers lack. */
extern "C" std::remove_pointer_t<PFN_cuCtxCreate_v3020> cuCtxCreate_v2;
#undef cuEventElapsedTime
extern "C" std::remove_pointer_t<PFN_cuEventElapsedTime_v2000> cuEventElapsedTime;

#define CHECK_CALL(symbol, parameters)                                                                                 \
  static_assert(std::string_view(#symbol) == EXPANDED(symbol), #symbol " lacks its version");                          \
  static_assert(std::is_same_v<decltype(symbol), CUresult parameters>, #symbol " has other parameters");
API_CALLS(CHECK_CALL)
