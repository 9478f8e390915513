/* An operation is one call on a group, from when it is queued until it ends. It waits for its stream and, if it is a
 * collective, for the group's earlier collectives. Then it is active: the scheduler runs it a quantum at a time.
 *
 * This is the part that all kinds of call share. A collective or a message has it as its first field. */
#ifndef PLAIT_GROUP_OPERATION_H
#define PLAIT_GROUP_OPERATION_H

#include "base/timer_queue.h"
#include "group/group.h"
#include "stream/task.h"

typedef struct operation_ops {
  size_t size;                    /* of the whole struct */
  void (*init)(operation *self);  /* sets the fields beyond the operation. It runs without the lock */
  void (*post)(operation *self);  /* when it is queued; may be NULL */
  void (*start)(operation *self); /* its first quantum */
  void (*finish)(operation *self, plait_status status); /* releases what it holds, whether or not it has started */
} operation_ops;

/* An operation's times. They are kept only once it has been active for long enough for the watchdog to see it, so that
 * a short call never reads the clock. */
typedef struct operation_times {
  double active_since;  /* 0 until then; the rest are set at the same time */
  double waiting_since; /* for a peer; or 0 */
  double timeout;       /* its own, or the group's when the call was made */
  timer_entry timer;
  timer_queue *timers; /* that the timer is in */
  /* The watchdog's. */
  double timed_from; /* when the timeout began to run */
  double next_probe;
  double status_since; /* the status of other ranks counts if it has come after this time */
  channel *probed;
  int status_gathers_left;
  double needed_since;   /* of an asynchronous message, as last seen. While it is 0, the timeout does not run */
  uint32_t status_index; /* its place among the calls in the status that is being written */
} operation_times;

struct operation {
  call_args args;
  const operation_ops *ops;
  void (*advance)(operation *self); /* runs its next quantum */
  plait_group *group;               /* may be gone once the operation has ended */
  worker *worker;                   /* stays, for those who wait for the operation */
  uint64_t number;                  /* among the group's collectives, or its messages, from 1 */
  int partner;                      /* of a message: its peer, or -1 while it may be any. -1 for a collective */

  /* A queued call is the payload of a task, which is its work. Its handle, which the user gets, is the same task. Only
   * on a device is it another, which wraps the work and also covers the copies. */
  plait_work *work, *handle;
  posted_function wakeup;
  bool is_hurried; /* it counts among the worker's hurried_calls; under the process lock */
  /* A blocking call lives on its caller's stack. Its work is NULL, and it has these two instead. */
  completion completion;
  char *error; /* ERROR_BYTES */

  list queued; /* in one of the group's call queues */
  bool waits_for_stream;
  runnable runnable;
  channel *awaited; /* the last on which it has waited, or NULL */
  operation_times times;
  trace_call trace;
};

static inline bool operation_is_collective(const operation *self) { return self->args.kind == OPERATION_COLLECTIVE; }

static inline operation *call_queue_first(const call_queue *queue) {
  return list_empty(&queue->calls) ? NULL : container_of(queue->calls.next, operation, queued);
}

/* The only member that can be the other side of a message, or -1. */
static inline int operation_only_partner(const operation *self) {
  return self->partner < 0 && self->group->size <= 2 ? self->group->size - 1 - self->group->rank : self->partner;
}

static inline double call_timeout(const plait_group *group, const call_args *args) {
  return args->timeout > 0 ? args->timeout : atomic_load_explicit(&group->timeout, memory_order_relaxed);
}

/* Copies args, with their counts and offsets, into a new operation. Unless extra is NULL, *extra gets extra_bytes that
 * live as long. To discard one that has not been submitted, release its handle. NULL if memory runs out. */
operation *operation_create(const operation_ops *ops, plait_group *group, const call_args *args, size_t extra_bytes,
                            void **extra);

/* These two need the lock, and give it up. */

/* Queues the operation to start after a task, which may be NULL. If its handle wraps its work, then the wrapper must
 * launch that work. A small call that is free to start takes its first steps here. On a failed group it ends at once,
 * and this returns that status too. */
plait_status operation_submit(operation *self, plait_work *after);
/* Runs a blocking call to its end, in memory of ops->size. Uneven blocks must have their offsets. */
plait_status operation_run(operation *memory, const operation_ops *ops, plait_group *group, const call_args *args);

/* The operation may be freed before this returns. */
void operation_end(operation *self, plait_status status);

/* An operation that cannot go on calls one of these four and returns. After the first three, the channel wakes it.
 * The last only notes the time, and whoever the operation waits for must call operation_wake. */
void operation_wait_for_frame(operation *self, channel *channel);
void operation_wait_for_room(operation *self, channel *channel);
void operation_wait_for_dispatch(operation *self, channel *channel);
static inline void operation_note_waiting(operation *self) {
  if (unlikely(self->times.active_since != 0))
    self->times.waiting_since = clock_now();
}

static inline void operation_wake(operation *self) { scheduler_wake(&self->worker->scheduler, &self->runnable); }
/* The same from any thread. It needs the process lock, and not the worker's. */
void operation_post_wakeup(operation *self);

/* Aborts the operation's group unless the operation has ended. For an interrupt_handler. */
void operation_interrupt(void *argument);

/* "allreduce #5" or "send #2 (to rank 1, tag 7)" */
void operation_add_label(text *text, const operation *self);

/* A reference to a task that ends when all these operations have. Call it before they are submitted. NULL if memory
 * runs out. */
plait_work *operations_join(operation *const *operations, size_t count);

/* The operation whose work a task is, or NULL. */
operation *operation_of_task(plait_work *task);
/* For index 0, 1 and so on, the operations that a task of either kind stands for; then NULL. */
operation *operation_in_task(plait_work *task, size_t index);

#endif
