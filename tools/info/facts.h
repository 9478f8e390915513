/* What this build, machine and environment offer. */
#ifndef PLAIT_TOOLS_FACTS_H
#define PLAIT_TOOLS_FACTS_H

#include <jansson.h>

/* The document that `plait info --json` prints. */
json_t *gather_facts(void);

#endif
