/* The types and reductions that a benchmark can be given, by plait's names and by those of nccl-tests. */
#ifndef PLAIT_TOOLS_NAMES_H
#define PLAIT_TOOLS_NAMES_H

#include "cli/flags.h"

#include <plait.h>

/* Bit i stands for type i, or for op_at(i). */
typedef uint32_t selection;

/* Each takes a comma list, or "all", into a selection. */
flag_reader read_dtypes, read_ops;

/* plait's reductions and then the pre-multiplied sum, for index 0, 1 and so on; then NO_OP. */
plait_op op_at(int index);

/* What nccl-tests calls the type or reduction that has this name in plait. */
const char *nccl_name(const char *name);

#endif
