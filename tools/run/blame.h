/* Finds the rank that failed first.
 *
 * That need not be the first which waitpid reports: a dying rank's sockets close before it can be reaped, and on a busy
 * machine its peers often notice and exit in between. */
#ifndef PLAIT_TOOLS_BLAME_H
#define PLAIT_TOOLS_BLAME_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct failure {
  int rank;
  pid_t pid; /* 0 for no failure */
  int wait_status;
} failure;

typedef struct blame {
  int ranks;
  int lifelines; /* an epoll set, whose events queue in the order in which they happened */
  int *places;   /* from 1, in the order of death, for the ranks that were dying at the first failure; otherwise 0 */
  failure first;
} blame;

blame blame_create(int ranks);
void blame_destroy(blame *self);

/* Gives the descriptor that the rank must hold for life; the caller closes it. -1 sets errno. */
int blame_open_lifeline(blame *self, int rank);

/* In the rank, before it executes its program. False sets errno. */
bool blame_hold_lifeline(int lifeline);

/* Notes the first failure that is reported. pids has the ranks that are not yet reaped, and 0 for the others. */
void blame_begin(blame *self, failure failure, const pid_t *pids);

/* Notes a later report, which takes the first one's place if it is the likelier cause. */
void blame_reconsider(blame *self, failure failure);

#endif
