/* The choice between high-priority and normal calls. */
#include "scheduler/scheduler.h"

#include "base/clock.h"

/* A high-priority call waits for its peers between any two tiles. If normal calls filled each such gap, they would take
 * half of the time. So they are held off, but only for a limited number of passes, in case the urgent call has stalled.
 * Where ranks share CPUs each pass yields the CPU, so a few are enough. The time is limited too, since beside a busy
 * process each yield can take a whole time slice. */
enum { HOLD_OFF_PASSES = 2000, CROWDED_HOLD_OFF_PASSES = 8 };
#define LONGEST_HOLD_OFF 2e-3

void scheduler_init(scheduler *self) {
  *self = (scheduler){0};
  fair_queue_init(&self->ready[PRIORITY_HIGH]);
  fair_queue_init(&self->ready[PRIORITY_NORMAL]);
  list_init(&self->active);
}

void scheduler_hold_off_normal_calls(scheduler *self, bool crowded) {
  self->hold_off = crowded ? CROWDED_HOLD_OFF_PASSES : HOLD_OFF_PASSES;
  self->hold_off_deadline = INFINITY;
}

void scheduler_note_time(scheduler *self, double now) {
  self->hold_off_deadline = earlier(self->hold_off_deadline, now + LONGEST_HOLD_OFF);
  if (now >= self->hold_off_deadline)
    self->hold_off = 0;
}

static runnable *choose(scheduler *self) {
  fair_queue *urgent = &self->ready[PRIORITY_HIGH], *normal = &self->ready[PRIORITY_NORMAL];
  if (!fair_queue_empty(normal) &&
      (self->urgent_run == MAX_URGENT_RUN || (fair_queue_empty(urgent) && self->hold_off == 0))) {
    self->urgent_run = 0;
    return runnable_take(normal);
  }
  if (!fair_queue_empty(urgent)) {
    self->urgent_run += self->urgent_run < MAX_URGENT_RUN;
    return runnable_take(urgent);
  }
  self->hold_off -= self->hold_off > 0;
  return NULL;
}

bool scheduler_run_one(scheduler *self) {
  runnable *next = choose(self);
  if (next)
    next->run(next);
  return next != NULL;
}
