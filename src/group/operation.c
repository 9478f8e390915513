/* An operation's life: it is queued, becomes active, and ends. */
#include "group/operation.h"

#include "base/process.h"
#include "group/failure.h"
#include "group/late_failure.h"
#include "stream/stream.h"

#include <inttypes.h>
#include <plait/collective.h>
#include <stdio.h>
#include <string.h>

void operation_add_label(text *text, const operation *self) {
  const call_args *args = &self->args;
  if (operation_is_collective(self)) {
    call_add_name(text, &args->call);
    text_add(text, " #%" PRIu64, self->number);
    return;
  }
  int other = args->call.root;
  text_add(text, "%s #%" PRIu64 " (%s ", message_name(args->kind, &args->call), self->number,
           args->kind == OPERATION_SEND ? "to" : "from");
  if (other == PLAIT_ANY_SOURCE)
    text_add(text, "any rank");
  else
    text_add(text, "rank %d%s", other, group_job_rank(self->group, other) == other ? "" : " of the group");
  if (args->tag == PLAIT_ANY_TAG)
    text_add(text, ", any tag)");
  else
    text_add(text, ", tag %d)", args->tag);
}

static void write_error(const operation *self, char error[ERROR_BYTES]) {
  const char *cause = self->group->failure.cause;
  text label = {0};
  operation_add_label(&label, self);
  /* If the cause begins with this very call, as "allreduce #5 timed out" does, the call is not named twice. */
  bool own = strncmp(cause, label.chars, label.length) == 0 && cause[label.length] == ' ';
  (void)snprintf(error, ERROR_BYTES, "%.100s on group \"%s\" %s%s", label.chars, self->group->name,
                 own ? "" : "failed: ", own ? cause + label.length + 1 : cause);
}

void operation_wait_for_frame(operation *self, channel *channel) {
  self->awaited = channel;
  channel_wait_for_frame(channel, &self->runnable);
  operation_note_waiting(self);
}

void operation_wait_for_room(operation *self, channel *channel) {
  self->awaited = channel;
  channel_wait_for_room(channel, &self->runnable);
  operation_note_waiting(self);
}

void operation_wait_for_dispatch(operation *self, channel *channel) {
  self->awaited = channel;
  channel_wait_for_dispatch(channel, &self->runnable);
  operation_note_waiting(self);
}

static void count_wait(operation *self) {
  plait_group *group = self->group;
  int rank = self->awaited ? self->awaited->group_rank : self->partner;
  transport_id id = rank < 0 ? TRANSPORT_COUNT : endpoint_capabilities(group_peer(group, rank)->endpoint)->id;
  double now = clock_now();
  group->wait_seconds[id] += now - self->times.waiting_since;
  if (group->set->metered.call == self)
    group->set->metered = (metered_call){NULL, now};
  self->times.waiting_since = 0;
}

static inline void stop_waiting(operation *self) {
  if (self->awaited && self->awaited->waiter == &self->runnable)
    self->awaited->waiter = NULL;
  if (unlikely(self->times.waiting_since != 0))
    count_wait(self);
}

static void run_quantum(runnable *runnable) {
  operation *self = container_of(runnable, operation, runnable);
  stop_waiting(self);
  self->advance(self);
}

/* True if it has made the operation active. */
static inline bool activate_if_free(operation *self) {
  plait_group *group = self->group;
  if (self->waits_for_stream || (operation_is_collective(self) && call_queue_first(&group->collectives) != self))
    return false;
  ASSERT(!runnable_is_active(&self->runnable));
  if (unlikely(group->set->trace))
    trace_call_activate(&self->trace, group->set->tiles);
  scheduler_add(&self->worker->scheduler, &self->runnable);
  return true;
}

static void make_ready_if_free(operation *self) {
  if (activate_if_free(self))
    operation_wake(self);
}

static void add_to_trace(const operation *self, plait_status status) {
  const plait_group *group = self->group;
  trace_group described = {group->id, group->name, status ? group->failure.cause : "",
                           group->priority == PRIORITY_HIGH};
  trace_call_end(group->set->trace, &self->trace, &self->args, &described, self->number, status, group->set->tiles);
}

static void complete(operation *self, plait_status status) {
  if (!self->work) {
    if (unlikely(status)) {
      write_error(self, self->error);
      late_failure_acknowledge(self->group);
    }
    completion_set(&self->completion, status);
    return;
  }
  char error[ERROR_BYTES];
  if (status) {
    write_error(self, error);
    late_failure_note(self->group, self->work);
  }
  process_lock();
  list_remove(&self->wakeup.node);
  if (self->is_hurried)
    atomic_fetch_sub_explicit(&self->worker->hurried_calls, 1, memory_order_relaxed);
  task_end(self->work, status, status ? error : NULL);
  process_unlock();
}

void operation_end(operation *self, plait_status status) {
  plait_group *group = self->group;
  ASSERT(worker_lock_is_held() && status == group->failure.status);
  if (unlikely(group->set->trace))
    add_to_trace(self, status);
  stop_waiting(self);
  list_remove(&self->queued);
  if (runnable_is_active(&self->runnable))
    scheduler_remove(&self->worker->scheduler, &self->runnable);
  if (self->times.active_since != 0)
    timer_queue_cancel(self->times.timers, &self->times.timer);
  if (operation_is_collective(self) && !status && !list_empty(&group->collectives.calls))
    make_ready_if_free(call_queue_first(&group->collectives));
  self->ops->finish(self, status);
  if (group->uses_network) /* frames that are still held back must leave, since the program may now exit */
    mux_wake_peers(&self->worker->mux);
  complete(self, status);
  if (unlikely(group->drained) && list_empty(&group->collectives.calls) && list_empty(&group->messages.calls))
    completion_set(group->drained, PLAIT_OK);
}

/* Sets only the fields that are read before they are next written, since clearing them all would slow a small call. */
static inline void init(operation *self, const operation_ops *ops, plait_group *group, const call_args *args,
                        plait_work *work) {
  self->args = *args;
  self->ops = ops;
  self->advance = ops->start;
  self->group = group;
  self->worker = group->worker;
  self->partner = args->kind == OPERATION_COLLECTIVE ? -1 : args->call.root;
  self->work = self->handle = work;
  self->awaited = NULL;
  self->times.active_since = self->times.waiting_since = 0;
  self->times.status_index = 0;
  self->trace.tiles = 0;
  self->trace.is_direct = false;
  self->runnable = (runnable){run_quantum, &group->ready, group->priority, .uses_network = group->uses_network};
  list_init(&self->runnable.active);
  list_init(&self->queued);
  ops->init(self);
}

/* False if the group has failed; the operation has then ended. */
static bool enqueue(operation *self, bool waits_for_stream) {
  plait_group *group = self->group;
  call_queue *queue = operation_is_collective(self) ? &group->collectives : &group->messages;
  self->number = ++queue->made;
  self->waits_for_stream = waits_for_stream;
  self->times.timeout = call_timeout(group, &self->args);
  if (unlikely(group->set->trace))
    trace_call_begin(&self->trace, stream_current_name());
  if (self->ops->post)
    self->ops->post(self);
  if (unlikely(group->failure.status)) {
    operation_end(self, group->failure.status);
    return false;
  }
  list_append(&queue->calls, &self->queued);
  return true;
}

void operation_interrupt(void *argument) {
  operation *self = argument;
  worker *worker = self->worker;
  worker_lock(worker);
  if (!completion_is_set(self->work ? &self->work->completion : &self->completion))
    group_abort(self->group, PLAIT_ERROR_INTERRUPTED, "was interrupted", NULL);
  worker_unlock(worker);
}

plait_status operation_run(operation *memory, const operation_ops *ops, plait_group *group, const call_args *args) {
  char error[ERROR_BYTES];
  init(memory, ops, group, args, NULL);
  memory->error = error;
  completion_init(&memory->completion);
  if (enqueue(memory, false))
    make_ready_if_free(memory);
  worker_wait(memory->worker, &memory->completion, COUNTDOWN_ENDLESS, (interrupt_handler){operation_interrupt, memory});
  memory->error = NULL;
  plait_status status = completion_get(&memory->completion);
  return unlikely(status) ? error_set(status, "%s", error) : PLAIT_OK;
}

static void take_wakeup(posted_function *wakeup) {
  operation *self = container_of(wakeup, operation, wakeup);
  bool waited_for_stream = self->waits_for_stream;
  self->waits_for_stream = false;
  if (!waited_for_stream)
    operation_wake(self);
  else if (self->work->inherited)
    group_abort(self->group, PLAIT_ERROR_ABORTED, "queued a call behind work that failed", self->work->error);
  else
    make_ready_if_free(self);
}

void operation_post_wakeup(operation *self) {
  if (!completion_is_set(&self->work->completion))
    worker_post(self->worker, &self->wakeup);
}

/* The thread that ends the stream's earlier work may hold another job's lock, so it must not take this one's. */
static void start_task(plait_work *work) { operation_post_wakeup(task_payload(work)); }

/* Under the process lock. True if it is the worker's only hurried call, so that the work may have been deferred. */
static bool mark_hurried(operation *self) {
  bool was_hurried = self->is_hurried;
  self->is_hurried = true;
  return !was_hurried && atomic_fetch_add_explicit(&self->worker->hurried_calls, 1, memory_order_relaxed) == 0;
}

static void hurry_task(plait_work *work) {
  operation *self = task_payload(work);
  if (mark_hurried(self))
    worker_wake_thread(self->worker);
}

static void poll_task(plait_work *work) { worker_poll_once(((operation *)task_payload(work))->worker); }

static void wait_for_task(plait_work *work, countdown *limit) {
  operation *self = task_payload(work);
  worker_lock(self->worker);
  worker_wait(self->worker, &work->completion, limit, (interrupt_handler){operation_interrupt, self});
}

static void destroy_task(plait_work *work) { worker_release(((operation *)task_payload(work))->worker); }

static const task_ops operation_task = {
    .start = start_task, .wait = wait_for_task, .destroy = destroy_task, .hurry = hurry_task, .poll = poll_task};

operation *operation_of_task(plait_work *task) {
  task = task->ops->wrapped ? task->ops->wrapped(task) : task;
  return task->ops == &operation_task ? task_payload(task) : NULL;
}

operation *operation_create(const operation_ops *ops, plait_group *group, const call_args *args, size_t extra_bytes,
                            void **extra) {
  size_t block_bytes = call_block_words(args, group->size) * sizeof(size_t);
  plait_work *work = task_create(&operation_task, ops->size + block_bytes + extra_bytes, 1);
  if (!work)
    return NULL;
  operation *self = task_payload(work);
  init(self, ops, group, args, work);
  worker_retain(self->worker);
  self->wakeup.run = take_wakeup;
  list_init(&self->wakeup.node);
  self->is_hurried = false;
  char *space = (char *)self + ops->size;
  if (block_bytes > 0)
    call_copy_blocks(&self->args, group->size, (size_t *)(void *)space);
  if (extra)
    *extra = space + block_bytes;
  return self;
}

/* The first quantum of a message is always short: it sends or takes one frame. */
static bool starts_quickly(const operation *self) {
  enum { MAX_BYTES = 64 << 10 };
  const call_args *args = &self->args;
  return !operation_is_collective(self) || args->input.total * dtype_bytes[args->call.dtype] <= MAX_BYTES;
}

plait_status operation_submit(operation *self, plait_work *after) {
  plait_group *group = self->group; /* the operation may end, and be freed, before this returns */
  bool is_wrapped = self->handle != self->work, is_queued = enqueue(self, after || is_wrapped);
  plait_status status = group->failure.status;
  if (is_queued && (after || is_wrapped)) {
    process_lock();
    task_depend(self->work, after);
    if (is_wrapped) /* a device's stream may wait for it */
      mark_hurried(self);
    else
      task_launch(self->work);
    process_unlock();
  } else if (is_queued && activate_if_free(self)) {
    if (starts_quickly(self) && scheduler_lets_run(&group->worker->scheduler, &self->runnable))
      self->advance(self);
    else
      operation_wake(self);
  }
  worker_unlock(group->worker);
  return status;
}
