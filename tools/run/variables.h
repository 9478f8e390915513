/* The variables that tell a rank its place in the job: plait's own, and those that torchrun would set.
 * On failure these functions set errno. */
#ifndef PLAIT_TOOLS_VARIABLES_H
#define PLAIT_TOOLS_VARIABLES_H

#include "run/run.h"

/* Whether a variable holds more than spaces. */
bool is_set(const char *variable);

bool export_number(const char *variable, int value);

/* Sets PLAIT_RENDEZVOUS to a new name on this host. */
bool export_rendezvous(void);

/* Sets MASTER_PORT to a free port, and gives a socket that keeps it for rank 0 while it is open, or -1. */
int reserve_master_port(void);

/* Sets what is the same for all ranks. threads is the default for OMP_NUM_THREADS. */
bool export_job(const job *job, int threads);

/* Sets the rest, in the rank's own process. */
bool export_rank(const job *job, int rank, bool is_newcomer);

#endif
