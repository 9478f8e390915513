/* What one rank knows of where and how it runs. */
#ifndef PLAIT_TOOLS_RANK_FACTS_H
#define PLAIT_TOOLS_RANK_FACTS_H

#include "bench/request.h"
#include "cli/json.h"

#include <plait.h>

/* An object of texts, each of one line. The group must have made a collective call.
 *
 *   host_name, machine     the second is equal for ranks that share CPUs
 *   cpu                    the machine's model and size; only on a host's first rank
 *   allowed_cpus           a list such as "0-3,8"
 *   isa, gpu               the second only with --device cuda
 *   transports, encryption of its connections to the group's other ranks
 *   PLAIT_SPIN and so on   "PLAIT_SPIN=0", for each setting that is not at its default */
json_t *rank_facts(const request *request, plait_group *group);

/* The variables that may be among the facts, for index 0, 1 and so on; then NULL. */
const char *reported_variable(int index);

#endif
