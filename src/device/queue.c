/* Decides when a call's loads and commands are queued, and on which stream. The thread that makes the call, or
 * that asks a stream to wait for it, queues what it can. The submit thread queues the rest as it becomes due. */
#include "device/device_op.h"

#include <stdlib.h>

#define SHORTEST_SLEEP 50e-6
#define LONGEST_SLEEP 0.1
#define CHECK_INTERVAL 0.1
#define EARLY_COPY_POLL 500e-6

/* The unfinished collectives of one group on one device, or its unfinished sends and receives. Collectives keep
 * their order. Sends and receives have none, and are never held back. An empty queue is kept for another group. */
typedef struct device_queue {
  list node;
  const worker *worker;
  uint64_t group;
  bool ordered, high_priority;  /* ordered: it holds collectives */
  void *in_stream, *out_stream; /* with two, no output waits for the input of a later call */
  void *spare_stream;           /* for early copies, which nothing else should wait for */
  list held;                    /* calls of which nothing is queued yet */
  list started;                 /* calls whose first loads are queued */
  list all_queued;              /* calls whose commands are queued too */
  size_t count, bytes;          /* of the calls in the last two lists */
} device_queue;

static device_op *first_of(const list *calls) {
  return list_empty(calls) ? NULL : container_of(calls->next, device_op, entry.node);
}

static bool has_ended(const device_op *self) { return completion_is_set(&self->work->completion); }

static void move_to(list *calls, device_op *self) {
  list_remove(&self->entry.node);
  list_append(calls, &self->entry.node);
}

static plait_status create_queue(device_context *context, bool high_priority, device_queue **created) {
  device_queue *queue = calloc(1, sizeof *queue);
  if (!queue)
    return error_no_memory();
  void **streams[] = {&queue->in_stream, &queue->out_stream, &queue->spare_stream};
  plait_status status = PLAIT_OK;
  for (size_t i = 0; !status && i < sizeof streams / sizeof *streams; i++)
    status = context->device.driver->stream_create(high_priority, streams[i]);
  if (status) {
    free(queue);
    return status;
  }
  queue->high_priority = high_priority;
  list *lists[] = {&queue->node, &queue->held, &queue->started, &queue->all_queued};
  for (size_t i = 0; i < sizeof lists / sizeof(list *); i++)
    list_init(lists[i]);
  *created = queue;
  return PLAIT_OK;
}

static plait_status find_queue(device_op *self) {
  device_context *context = self->context;
  const worker *worker = self->operation->worker;
  bool ordered = operation_is_collective(self->operation);
  list_each (node, &context->queues.active) {
    device_queue *busy = container_of(node, device_queue, node);
    if (busy->worker == worker && busy->group == self->group && busy->ordered == ordered) {
      self->entry.queue = busy;
      return PLAIT_OK;
    }
  }
  device_queue *found = NULL;
  for (list *node = context->queues.idle.next; !found && node != &context->queues.idle; node = node->next)
    if (container_of(node, device_queue, node)->high_priority == self->high_priority)
      found = container_of(node, device_queue, node);
  plait_status status = found ? PLAIT_OK : create_queue(context, self->high_priority, &found);
  if (status)
    return status;
  found->worker = worker;
  found->group = self->group;
  found->ordered = ordered;
  list_remove(&found->node);
  list_append(&context->queues.active, &found->node);
  context->queues.active_count++;
  self->entry.queue = found;
  return PLAIT_OK;
}

static bool overlap(staging_side outputs, staging_side inputs) {
  for (const staging_extent *written = outputs.extents; written < outputs.extents + outputs.count; written++)
    for (const staging_extent *read = inputs.extents; read < inputs.extents + inputs.count; read++)
      if ((uintptr_t)read->address < (uintptr_t)written->address + written->bytes &&
          (uintptr_t)written->address < (uintptr_t)read->address + read->bytes)
        return true;
  return false;
}

/* The latest unfinished call in the list that writes the reader's input, or NULL. A collective may read what an
 * earlier one writes, although the user has put no wait between them. */
static const device_op *last_producer(const list *earlier, const device_op *reader) {
  for (const list *node = earlier->previous; reader->entry.queue->ordered && node != earlier; node = node->previous) {
    const device_op *writer = container_of(node, device_op, entry.node);
    if (!has_ended(writer) && overlap(writer->layout.outputs, reader->layout.inputs))
      return writer;
  }
  return NULL;
}

static size_t pinned_bytes_of(const device_op *self) {
  return staging_pieces_in_flight(&self->layout) * self->route.pinned_bytes;
}

/* Each queue that has calls may have as much memory as one call can take. A queue's first call gets pinned memory in
 * any case, since other queues may be stalled. */
static bool has_memory(device_op *self) {
  const device_queue *queue = self->entry.queue;
  const device_pool *pool = &self->context->staging_pool;
  size_t region = self->settings.region_bytes + self->settings.region_bytes / 8, share = PIECES_IN_FLIGHT * region;
  size_t allowed = share * self->context->queues.active_count, count = staging_pieces_in_flight(&self->layout);
  size_t room = pool_count_room(pool, pool->count, self->route.pinned_bytes);
  bool follows_others = queue->ordered && queue->count > 0;
  if (follows_others && (queue->bytes + pinned_bytes_of(self) > share ||
                         (room < count && pool->bytes + (count - room) * region > allowed)))
    return false;
  return self->ipc.staged_reason || ipc_table_take_buffer(self, allowed, follows_others);
}

/* Whether the call may start now. If so it must be started, since it may have been given an IPC buffer. */
static bool try_admit(device_op *self) {
  device_queue_entry *entry = &self->entry;
  if (device_op_has_failed(self))
    return true;
  if (last_producer(&entry->queue->started, self))
    return false;
  bool is_admitted = has_memory(self);
  if (!is_admitted && entry->held_since == 0)
    entry->held_since = clock_now();
  if (is_admitted && entry->held_since != 0)
    entry->held_seconds = clock_now() - entry->held_since;
  return is_admitted;
}

static void start(device_op *self, void *stream) {
  device_queue *queue = self->entry.queue;
  ASSERT(!self->commands.pinned[0]);
  const device_op *producer = last_producer(&queue->all_queued, self);
  if (producer)
    device_op_check(self, device_wait_event(&self->context->device, stream, producer->slot->event));
  move_to(&queue->started, self);
  queue->count++;
  queue->bytes += pinned_bytes_of(self);
  list_append(&self->context->queues.needed, &self->entry.needed_node);
  device_op_queue_first_loads(self, stream);
}

static void record_event(device_op *self, void *stream) {
  device_op_check(self, self->context->device.driver->record(stream, self->slot->event));
}

static void start_held(device_queue *queue) {
  for (device_op *next; (next = first_of(&queue->held)) && try_admit(next);) {
    device_op_check(next, device_wait_event(&next->context->device, queue->in_stream, next->slot->event));
    start(next, queue->in_stream);
    record_event(next, queue->in_stream);
  }
}

/* Queues the call's commands, behind those of the collective before it. The stream must already be ordered after
 * all that has been queued for this call. */
static void queue_output(device_op *self, void *stream, bool ahead) {
  device_queue *queue = self->entry.queue;
  if (queue->ordered && self->commands.queued == 0 && !list_empty(&queue->all_queued)) {
    const device_op *before = container_of(queue->all_queued.previous, device_op, entry.node);
    if (!has_ended(before))
      device_op_check(self, device_wait_event(&self->context->device, stream, before->slot->event));
  }
  device_op_queue_commands(self, stream, ahead);
  record_event(self, stream);
  if (self->commands.all_queued)
    move_to(&queue->all_queued, self);
}

static void queue_output_after_event(device_op *self, void *stream, bool ahead) {
  device_op_check(self, device_wait_event(&self->context->device, stream, self->slot->event));
  queue_output(self, stream, ahead);
}

/* An early copy may still write a call's pinned memory after the call has ended. */
static bool is_retirable(const device_op *self) {
  return has_ended(self) &&
         (self->fault || self->commands.copy_to_host != COPY_EARLY || device_op_flags(self).copied_early);
}

static void retire_ended(device_queue *queue) {
  list_each (node, &queue->all_queued) {
    device_op *oldest = container_of(node, device_op, entry.node);
    if (!is_retirable(oldest) && queue->ordered)
      return;
    if (!is_retirable(oldest))
      continue;
    for (int i = 0; !device_op_leaks_memory(oldest) && i < PIECES_IN_FLIGHT && oldest->commands.pinned[i]; i++)
      pool_release(oldest->commands.regions[i], oldest->commands.pinned[i], oldest->route.pinned_bytes);
    queue->count--;
    queue->bytes -= pinned_bytes_of(oldest);
    list_remove(node);
    list_remove(&oldest->entry.needed_node);
    task_release(oldest->work);
  }
}

/* Queues everything for which no stream has to wait for the host. */
static void advance_queue(device_queue *queue) {
  retire_ended(queue);
  for (bool finished = true; finished;) {
    finished = false;
    start_held(queue);
    list_each (node, &queue->started) {
      device_op *next = container_of(node, device_op, entry.node);
      if (device_op_has_work_due(next))
        queue_output_after_event(next, queue->out_stream, false);
      if (queue->ordered && !next->commands.all_queued)
        break;
      finished |= next->commands.all_queued && !list_empty(&queue->held);
    }
  }
}

/* Queues all that other ranks may need from the call: its loads, the rounds that feed them, and the copy to the host in
 * case it is staged after all. False if some of that cannot be queued yet. */
static bool queue_what_peers_need(device_op *self) {
  const device_commands *commands = &self->commands;
  if (device_op_has_failed(self) || device_op_released(self) == ALL_COMMANDS)
    return true;
  if (!commands->all_loads_queued)
    return false;
  if (!self->ipc.buffer || self->ipc.neighbor_count == 1 || commands->rounds == 1 ||
      commands->queued > command_number(commands, (command){self->layout.pieces - 1, commands->rounds - 1}))
    return true;
  if (self->route.feeds_peers || self->layout.input_bytes == 0)
    return !self->route.feeds_peers;
  if (!device_op_claim_copy(self, COPY_EARLY))
    return commands->copy_to_host == COPY_NOT_NEEDED;
  device_op_queue_early_copy(self, self->entry.queue->spare_stream);
  return true;
}

/* Must succeed before a stream is made to wait for the call: see the last rule in device_op.h. The collectives of its
 * own group need no such care, since all ranks run them in one order. */
static bool flush_other_calls(const device_op *self) {
  device_queue_set *queues = &self->context->queues;
  const device_queue *exempt = self->entry.queue->ordered ? self->entry.queue : NULL;
  list_each (node, &queues->active) {
    device_queue *queue = container_of(node, device_queue, node);
    if (queue != exempt && queue->ordered)
      advance_queue(queue);
    if (queue != exempt && !list_empty(&queue->held))
      return false;
  }
  list_each (node, &queues->needed) {
    device_op *other = container_of(node, device_op, entry.needed_node);
    if (other == self || other->entry.queue == exempt)
      continue;
    if (!queue_what_peers_need(other))
      return false;
    list_remove(node);
  }
  return true;
}

/* Queues the commands of the call, and of the collectives before it. Collectives use their group's stream, so that they
 * overlap with the work that the waiting stream still has to do. False if that cannot be done yet. */
static bool queue_outputs_up_to(device_op *self, void *waiting_stream) {
  device_queue *queue = self->entry.queue;
  if (!flush_other_calls(self))
    return false;
  retire_ended(queue);
  while (!self->commands.all_queued) {
    start_held(queue);
    device_op *next = queue->ordered ? first_of(&queue->started) : self;
    if (!next || !(next->commands.all_loads_queued || device_op_has_failed(next)))
      return false;
    queue_output_after_event(next, queue->ordered ? queue->out_stream : waiting_stream, true);
  }
  return true;
}

static plait_status fault_of(const device_op *self) {
  plait_status fault = self->fault;
  return fault ? error_set(fault, "%s", self->fault_text ? self->fault_text : plait_status_name(fault)) : PLAIT_OK;
}

plait_status device_op_make_stream_wait(device_op *self, device_context *context, void *stream) {
  double began = 0;
  while (!has_ended(self) && context == self->context && !self->settings.thread_waits) {
    plait_status status = device_context_enter(context);
    if (status)
      return status;
    bool was_queued = self->commands.all_queued, ordered = was_queued || queue_outputs_up_to(self, stream);
    if (ordered)
      status = device_wait_event(&context->device, stream, self->slot->event);
    if (ordered && !status && !was_queued)
      status = fault_of(self);
    device_context_leave(context);
    if (ordered)
      return status;
    double now = clock_now();
    began = began == 0 ? now : began;
    (void)task_wait(self->work, &(countdown){now + earlier(SHORTEST_SLEEP + (now - began) / 8, LONGEST_SLEEP), now});
  }
  (void)task_wait(self->work, COUNTDOWN_ENDLESS);
  return PLAIT_OK;
}

plait_status device_op_queue(device_op *self, device_stream stream, bool in_order, bool returns_error) {
  device_context *context = self->context;
  plait_status status = device_context_enter(context);
  if (!status && (status = find_queue(self)))
    device_context_leave(context);
  if (status) {
    device_op_give_up(self, status);
    return fault_of(self);
  }
  device_queue *queue = self->entry.queue;
  task_retain(self->work);
  if (queue->ordered)
    retire_ended(queue);
  bool is_next = !queue->ordered || (list_empty(&queue->held) && list_empty(&queue->started));
  bool on_user_stream = in_order && is_next && self->layout.pieces <= PIECES_IN_FLIGHT &&
                        !self->settings.thread_waits && flush_other_calls(self) && try_admit(self);
  self->entry.fills_nans = !returns_error;
  if (on_user_stream) {
    start(self, stream.handle);
    self->entry.fills_nans &= !self->fault;
    queue_output(self, stream.handle, true);
  } else {
    record_event(self, stream.handle);
    list_append(&queue->held, &self->entry.node);
    start_held(queue);
  }
  if (context->queues.thread_is_idle || !list_empty(&queue->held) || (!on_user_stream && device_op_has_work_due(self)))
    thread_signal_raise(&context->queues.wakeup);
  status = fault_of(self);
  self->entry.fills_nans &= !status;
  device_context_leave(context);
  return status || !in_order || on_user_stream ? status : device_op_make_stream_wait(self, context, stream.handle);
}

/* A device that has faulted runs nothing more and sets no flag. Only a query of the driver shows the fault. */
static void check_device(const device_queue *queue) {
  device_op *oldest = list_empty(&queue->all_queued) ? first_of(&queue->started) : first_of(&queue->all_queued);
  plait_status status = oldest ? oldest->context->device.driver->event_test(oldest->slot->event) : PLAIT_OK;
  if (status <= PLAIT_PENDING)
    return;
  device_op_fail(oldest, status);
  list_each (node, &queue->all_queued)
    device_op_give_up(container_of(node, device_op, entry.node), status);
}

/* Gives the time at which a call that is held back, or waits for its early copy, must be looked at again. */
static double serve_queues(device_context *context, bool checks, double now) {
  double due = INFINITY;
  list_each (node, &context->queues.active) {
    device_queue *queue = container_of(node, device_queue, node);
    if (checks)
      check_device(queue);
    advance_queue(queue);
    const device_op *held = first_of(&queue->held);
    if (held && held->ipc.hold_until > now)
      due = earlier(due, held->ipc.hold_until);
    if (!list_empty(&queue->all_queued) && has_ended(first_of(&queue->all_queued)))
      due = earlier(due, now + EARLY_COPY_POLL);
    if (!held && queue->count == 0) {
      context->queues.active_count--;
      list_remove(node);
      list_append(&context->queues.idle, node);
    }
  }
  return due;
}

/* After the last call the thread stays on its timer for one more check, so that a call soon after need not wake it. */
void *submit_thread_run(void *argument) {
  device_context *context = argument;
  bool entered = false;
  for (double next_check = 0;;) {
    pthread_mutex_lock(&context->mutex);
    entered =
        entered || (!list_empty(&context->queues.active) && !context->device.driver->enter(&context->device, true));
    double now = clock_now();
    bool checks = now >= next_check;
    context->queues.thread_is_idle = checks && list_empty(&context->queues.active);
    next_check = checks ? now + CHECK_INTERVAL : next_check;
    double due = context->queues.thread_is_idle ? INFINITY : earlier(next_check, serve_queues(context, checks, now));
    pthread_mutex_unlock(&context->mutex);
    thread_signal_wait(&context->queues.wakeup, due);
  }
  return NULL;
}
