/* Finds the kernel sets that this CPU can run. */
#include "kernel/sets.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_avx512(void) {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

/* Clang 14's __builtin_cpu_supports does not know F16C. */
static bool has_avx2_and_f16c(void) {
  unsigned eax, ebx, ecx, edx;
  return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

const kernel_set *kernel_set_at(int index) {
#if defined(__x86_64__)
  __builtin_cpu_init(); /* the caller may be a constructor that runs before the compiler's own */
  if (has_avx512() && index-- == 0)
    return &kernel_set_avx512;
  if (has_avx2_and_f16c() && index-- == 0)
    return &kernel_set_avx2;
#elif defined(__aarch64__)
  if (index-- == 0)
    return &kernel_set_neon;
#endif
  return index == 0 ? &kernel_set_scalar : NULL;
}
