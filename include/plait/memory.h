/* Memory that peers on this host read without a copy. */
#ifndef PLAIT_MEMORY_H
#define PLAIT_MEMORY_H

#include <plait/types.h>

/* Gives zeroed, page-aligned memory whose pages are all reserved, or NULL for 0 bytes. The call is local, needs no
 * group and costs no descriptor. Any call accepts any part of it, whatever memory the other ranks pass. Ranks of this
 * process's jobs on this host can read all of it, and a child of fork() shares it instead of getting a copy. */
PLAIT_API plait_status plait_alloc(size_t bytes, void **memory);

/* Takes what plait_alloc gave, or NULL. No unfinished call may be using it. */
PLAIT_API plait_status plait_free(void *memory);

#endif
