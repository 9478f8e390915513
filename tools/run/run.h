/* Launching a job on this host, for `plait run` and for the commands that start ranks of their own. */
#ifndef PLAIT_TOOLS_RUN_H
#define PLAIT_TOOLS_RUN_H

#include <stdbool.h>

#define BINDING_WORDS "auto|core|none"
enum { BIND_AUTO, BIND_CORE, BIND_NONE };

typedef struct job {
  char **program; /* and its arguments; ends in NULL */
  int ranks;
  int hosts;            /* pretended ones; 0 for none */
  const char *topology; /* NULL for none */
  int binding;
  double grace; /* seconds between the steps that end a job */
  int respawns; /* how many replacements for failed ranks may start; needs keep_going */
  bool keep_going;
  bool prefix;
  bool verbose;
} job;

#define JOB_INIT                                                                                                       \
  { .binding = BIND_AUTO, .grace = 2 }

#define HOSTS_HELP "deal the ranks in blocks to H pretended hosts, which talk over TCP"

/* How many ranks to start for --topology, which may be NULL, and the number given by the named flag, which may be 0.
 * Refuses two that disagree. */
int ranks_for(const char *topology, int ranks, const char *flag);

/* Runs the job to its end and returns the status with which to exit. The caller must have only one thread. */
int launch(const job *job);

/* Launches a subcommand's own command line. The ranks know from PLAIT_RANK that they are ranks. */
int launch_self(int ranks, int hosts, char **argv);

/* This program's file and then argv, in an array that the caller frees. */
char **own_command_line(char **argv);

int run_main(int argc, char **argv);

#endif
