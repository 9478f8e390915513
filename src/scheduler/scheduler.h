/* Chooses which of a job's calls runs next. Nothing here blocks: a call runs for one quantum, about one tile, and
 * returns. High-priority calls, which the code also calls urgent, go first. Groups of equal priority take turns. All of
 * it is under the worker's lock. */
#ifndef PLAIT_SCHEDULER_SCHEDULER_H
#define PLAIT_SCHEDULER_SCHEDULER_H

#include "scheduler/fair_queue.h"
#include "transport/transport.h"

typedef enum priority { PRIORITY_HIGH, PRIORITY_NORMAL, PRIORITIES } priority;

/* The scheduler's view of a call. */
typedef struct runnable {
  void (*run)(struct runnable *self); /* for one quantum. It may end the call */
  fair_subqueue *ready_queue;         /* its group's */
  priority priority;
  bool uses_network;    /* its group has members that are reached over the network */
  bool is_bulk;         /* it has used up a whole quantum */
  bool has_followers;   /* later calls have sent their tiles ahead, so their frames are likely to come with its own */
  struct peer *awaited; /* the one peer that it waits for, or NULL */
  fair_entry entry;     /* among the ready calls, or among those that wait for room in an endpoint, or in neither */
  list active;          /* in scheduler.active */
} runnable;

typedef struct scheduler {
  fair_queue ready[PRIORITIES];
  /* A call is active from when it is free to start until it ends, whether it is ready or waits for a peer. */
  list active; /* oldest first */
  int active_calls;
  int urgent_calls, bulk_calls, network_calls; /* among the active */
  unsigned wakeups, urgent_wakeups; /* how often a call has become ready that should run before more frames are read */
  int urgent_run;                   /* high-priority quanta since the last normal one */
  int hold_off;                     /* passes of the poll loop for which normal calls must still wait */
  double hold_off_deadline;         /* when that ends anyway. It is set at the next reading of the clock */
} scheduler;

void scheduler_init(scheduler *self);

static inline bool runnable_is_urgent(const runnable *call) { return call->priority == PRIORITY_HIGH; }
static inline bool runnable_is_active(const runnable *call) { return !list_empty(&call->active); }
static inline bool runnable_is_ready(const runnable *call) { return call->entry.subqueue == call->ready_queue; }
static inline runnable *runnable_take(fair_queue *queue) {
  return container_of(fair_queue_take(queue), runnable, entry);
}

/* For a call that has ended on a frame's arrival. As after a wake-up, no more frames are read for now. */
static inline void scheduler_note_end(scheduler *self, const runnable *call) {
  self->wakeups++;
  self->urgent_wakeups += runnable_is_urgent(call);
}

/* Makes a call ready. It runs later, never inside this function. */
static inline void scheduler_wake(scheduler *self, runnable *call) {
  bool woken = fair_queue_add(&self->ready[call->priority], call->ready_queue, &call->entry);
  call->awaited = NULL;
  self->wakeups += woken && !call->has_followers;
  self->urgent_wakeups += woken && runnable_is_urgent(call);
}

/* Makes a call active. It must then be run at once, or be made ready. */
static inline void scheduler_add(scheduler *self, runnable *call) {
  list_append(&self->active, &call->active);
  self->active_calls++;
  self->network_calls += call->uses_network;
  self->urgent_calls += runnable_is_urgent(call);
  self->urgent_wakeups += runnable_is_urgent(call);
}

/* For an active call that ends. */
static inline void scheduler_remove(scheduler *self, runnable *call) {
  fair_queue_remove(&call->entry);
  list_remove(&call->active);
  self->active_calls--;
  self->network_calls -= call->uses_network;
  self->bulk_calls -= call->is_bulk;
  if (runnable_is_urgent(call) && --self->urgent_calls == 0)
    self->hold_off = 0;
}

static inline bool scheduler_has_ready(const scheduler *self) {
  return !fair_queue_empty(&self->ready[PRIORITY_HIGH]) || !fair_queue_empty(&self->ready[PRIORITY_NORMAL]);
}

static inline bool scheduler_has_seen_urgent_calls(const scheduler *self) { return self->urgent_wakeups > 0; }

/* Whether scheduler_run_one would run a call. */
static inline bool scheduler_can_run(const scheduler *self) {
  return !fair_queue_empty(&self->ready[PRIORITY_HIGH]) ||
         (!fair_queue_empty(&self->ready[PRIORITY_NORMAL]) && self->hold_off == 0);
}

/* Runs the next call for one quantum. False if there is none. */
bool scheduler_run_one(scheduler *self);

/* Whether a call may run a quantum ahead of its turn: not if it would overtake one with higher priority. */
static inline bool scheduler_lets_run(const scheduler *self, const runnable *call) {
  return self->urgent_calls == 0 || runnable_is_urgent(call);
}

/* For a high-priority call that has more tiles to go: keeps normal calls waiting for a moment. */
void scheduler_hold_off_normal_calls(scheduler *self, bool crowded);
/* The poll loop passes on its readings of the clock. */
void scheduler_note_time(scheduler *self, double now);

#endif
