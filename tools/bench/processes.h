/* Starts the ranks of -g and -t, which ask for several in each process that a launcher has started. */
#ifndef PLAIT_TOOLS_PROCESSES_H
#define PLAIT_TOOLS_PROCESSES_H

#include <plait.h>

/* Each process of the job calls this. It finalises the job, runs so many ranks of a new one as its children, and gives
 * the status with which to exit. argv is the subcommand's, and must tell the ranks not to start any. */
int launch_ranks_of_process(plait_group *processes, int ranks, char **argv);

#endif
