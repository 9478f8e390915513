/* The types and reductions that a benchmark can be given, by the names of plait, nccl-tests and PyTorch. */
#ifndef PLAIT_TOOLS_NAMES_H
#define PLAIT_TOOLS_NAMES_H

#include "cli/flags.h"

#include <plait.h>

/* Bit i stands for type i, or for op_at(i). */
typedef uint32_t selection;

/* Each takes a comma list, or "all", into a selection. */
flag_reader read_dtypes, read_ops;

/* Adds a name, or "all", to the flag's selection. name_at ends in NULL. */
void select_named(const flag *flag, const char *word, const char *(*name_at)(int index));

/* False if no type has this name. */
bool dtype_named(const char *word, plait_dtype *dtype);

/* The word by which the command line chose this type, or else plait's name. */
const char *dtype_as_typed(plait_dtype dtype);

/* plait's reductions and then the pre-multiplied sum, for index 0, 1 and so on; then NO_OP. */
plait_op op_at(int index);

/* What nccl-tests calls the type or reduction that has this name in plait. */
const char *nccl_name(const char *name);

#endif
