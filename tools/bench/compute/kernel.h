/* A computation that runs on the calling thread, beside the collectives. A process has one at a time. */
#ifndef PLAIT_TOOLS_KERNEL_H
#define PLAIT_TOOLS_KERNEL_H

#include "bench/shape.h"

#include <stdint.h>

typedef struct kernel {
  const char *name;
  const flag_table *flags;
  double (*prepare)(void); /* refuses what cannot run, and gives the bytes that it will take */
  json_t *(*create)(void); /* gives its settings */
  void (*destroy)(void);
  void (*clear)(void); /* overwrites the output with wrong values */
  void (*run)(void);
  size_t (*count_wrong)(void);
  double (*count_operations)(void); /* of floating point in one run; NULL if PARAM gives no rate */
} kernel;

extern const kernel gemm_kernel, lookup_kernel;
extern const flag_table gemm_flags;

/* A number below limit that has no visible order. */
static inline size_t scramble(uint64_t position, size_t limit) {
  return (size_t)(((position + 1) * 0x9e3779b97f4a7c15 >> 32) * limit >> 32);
}

#endif
