/* Times calls out, and finds out who is waiting for whom, for error messages and for `plait status`. This header is
 * what the layers above see of the folder. All of it needs the worker's lock.
 *
 * The watchdog (watchdog.c) times each call. Shortly before a call times out, or when an inquiry comes
 * (status_socket.c), a status gather (status_gather.h) collects each rank's status (rank_status.h). The statuses are
 * sorted into a wait graph (wait_graph.h), and a diagnosis (diagnosis.h) follows its edges to the ranks or cycles that
 * cause the wait. Until then, all this takes next to no time or memory.
 *
 * Meanwhile the wait meter (wait_meter.h) adds up how long this rank waits, and for whom. An inquiry gathers that too,
 * and slowdowns.h names what holds the job back. */
#ifndef PLAIT_DIAGNOSE_DIAGNOSTICS_H
#define PLAIT_DIAGNOSE_DIAGNOSTICS_H

#include "base/timer_queue.h"
#include "group/group.h"

/* There is one for each job. */
typedef struct diagnostics {
  worker *worker;
  mux *mux;
  group_set *groups;
  timer_queue timers; /* of the active calls */
  /* Calls that have timed out, in the order in which they began their last gather. It is empty between checks. */
  timer_queue expired;
  double last_reading;                 /* when watchdog_check last read the clock */
  struct status_gather *status_gather; /* NULL until the first gather */
  struct status_socket *status_socket;
  struct wait_meter *wait_meter;
} diagnostics;

/* `plait status` knows the job by job_number. It is harmless to destroy after a failure, or a struct of zeros. */
plait_status diagnostics_init(diagnostics *self, group_set *groups, uint64_t job_number);
void diagnostics_destroy(diagnostics *self);

void diagnostics_on_control(diagnostics *self, peer *from, const control_header *message);

/* Both give the time at which they must next be called. The second is for the worker's thread. */
double diagnostics_check(diagnostics *self, double now);
double diagnostics_run_timers(diagnostics *self);

#endif
