/* The sizes to measure: a list, or a range with its step. */
#ifndef PLAIT_TOOLS_SIZES_H
#define PLAIT_TOOLS_SIZES_H

#include "bench/dialect.h"
#include "cli/flags.h"

#include <stdint.h>

#define NO_SIZE SIZE_MAX

typedef struct sizes {
  list listed;
  size_t first, last;
  int factor;         /* 1 to add the step instead; 0 if not given */
  size_t step;        /* as nccl-tests has it: a factor wins */
  size_t forced_step; /* as PARAM has it: wins unless 0 */
} sizes;

#define SIZES_INIT                                                                                                     \
  { .first = NO_SIZE, .last = NO_SIZE, .step = NO_SIZE }

/* Fills in the defaults, which are another tool's under its program's name, and refuses a range that makes no sense. */
void sizes_apply_defaults(sizes *self, const dialect *dialect);

size_t sizes_count(const sizes *self);
size_t sizes_at(const sizes *self, size_t index);
size_t sizes_largest(const sizes *self);

#endif
