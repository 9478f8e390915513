/* Keeps the caller's floating-point mode (rounding, flushing to zero, traps) away from the kernels. */
#ifndef PLAIT_KERNEL_MODE_H
#define PLAIT_KERNEL_MODE_H

#include "kernel/kernel.h"

#if defined(__x86_64__)
enum { FLOAT_MODE_DEFAULT = 0x1f80, FLOAT_MODE_STATUS_BITS = 0x3f };

static inline uint64_t float_mode(void) { return __builtin_ia32_stmxcsr(); }
static inline void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#elif defined(__aarch64__)
enum { FLOAT_MODE_DEFAULT = 0, FLOAT_MODE_STATUS_BITS = 0 };

static inline uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "plait runs on x86-64 and AArch64"
#endif

static inline bool float_mode_is_default(void) {
  return (float_mode() & ~(uint64_t)FLOAT_MODE_STATUS_BITS) == FLOAT_MODE_DEFAULT;
}

/* Calls kernel in the default mode, then puts the caller's back. */
__attribute__((cold)) void run_in_default_float_mode(kernel_function *kernel, const kernel_task *task);

#endif
