/* The process that runs a job. */
#ifndef PLAIT_TOOLS_SUPERVISOR_H
#define PLAIT_TOOLS_SUPERVISOR_H

#include "run/run.h"

#include <signal.h>

/* Call in a fresh child of launcher, and _exit with the result. The ranks get rank_mask as their signal mask. */
int supervise(const job *job, pid_t launcher, const sigset_t *rank_mask);

#endif
