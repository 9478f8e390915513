/* The flags of nccl-tests and PARAM that have no counterpart in plait. */
#ifndef PLAIT_TOOLS_FOREIGN_H
#define PLAIT_TOOLS_FOREIGN_H

#include "cli/flags.h"

/* Those that can make no difference are accepted. Of the others, only a value that asks for nothing passes. */
extern const flag_table foreign_flags;

/* The value of PARAM's --mode, or NULL. */
const char *foreign_mode(void);

#endif
