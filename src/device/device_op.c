/* The life of a device op. */
#include "device/device_op.h"

#include "group/late_failure.h"

#include <stdlib.h>

/* The fence is for the device, which may read the output as soon as it sees the flag. */
void device_op_release(device_op *self, uint32_t value) {
  atomic_thread_fence(memory_order_seq_cst);
  atomic_store_explicit(&self->slot->flags->released, value, memory_order_release);
  if (!self->commands.all_queued)
    thread_signal_raise(&self->context->queues.wakeup);
}

/* Runs when the operation has ended, with or without success. It lets every stream that waits for the call go on. If
 * the call has failed when its last command may be queued already, the completion thread does that. */
static void release_all(plait_work *work) {
  device_op *self = task_payload(work);
  if (self->ipc.buffer)
    self->ipc.buffer->negotiator = NULL;
  self->watch.owes_nans = work->inherited && self->commands.all_loads_queued;
  if (self->watch.owes_nans)
    thread_signal_raise(&self->context->queues.wakeup);
  else
    device_op_release(self, ALL_COMMANDS);
  completion_thread_watch(self, ALL_COMMANDS);
}

static plait_work *operation_work(plait_work *work) { return ((device_op *)task_payload(work))->operation->work; }

static void await_operation(plait_work *work, countdown *limit) { (void)task_wait(operation_work(work), limit); }
static void need_operation(plait_work *work) { task_need(operation_work(work)); }
static void hurry_operation(plait_work *work) { task_hurry(operation_work(work)); }

static plait_status order_stream(plait_work *work, device_stream stream) {
  return device_op_make_stream_wait(task_payload(work), stream.context, stream.handle);
}

/* After a failure of the driver the device may still write the slot's flags, so the slot is not used again. */
static void destroy(plait_work *work) {
  device_op *self = task_payload(work);
  if (self->fault)
    free(self->slot);
  else
    sync_slot_release(self->context, self->slot);
  free(self->fault_text);
  task_release(self->operation->work);
}

static const task_ops device_task_ops = {release_all,    await_operation, destroy, order_stream,
                                         need_operation, hurry_operation, NULL,    operation_work};

/* A host with more ranks than a kernel has operands stages its collectives. */
static int count_neighbors(const operation *operation) {
  const topology *topology = operation->group->topology;
  int size = host_size(topology, topology->host_of[operation->group->rank]);
  return operation->args.kind != OPERATION_COLLECTIVE ? 2 : size <= DEVICE_MAX_OPERANDS ? size : 0;
}

plait_status device_op_create(device_context *context, operation *operation) {
  sync_slot *slot;
  plait_status status = sync_slot_take(context, &slot);
  if (status)
    return status;
  /* The neighbors and the extents lie behind the struct, in the same allocation. */
  size_t neighbors = (size_t)count_neighbors(operation), extents = staging_max_extents(operation);
  plait_work *work = task_create(
      &device_task_ops, sizeof(device_op) + neighbors * sizeof(neighbor) + extents * sizeof(staging_extent), 1);
  if (!work) {
    sync_slot_release(context, slot);
    return error_no_memory();
  }
  device_op *self = execution_of(operation)->device = task_payload(work);
  *self = (device_op){.work = work,
                      .operation = operation,
                      .context = context,
                      .slot = slot,
                      .layout.pieces = 1,
                      .commands.rounds = 1,
                      .ipc = {.neighbors = (neighbor *)(self + 1), .neighbor_count = (int)neighbors}};
  self->layout.inputs.extents = (staging_extent *)(self->ipc.neighbors + neighbors);
  operation->handle = work;
  memset(self->ipc.neighbors, 0, neighbors * sizeof(neighbor));
  list_init(&self->entry.node);
  list_init(&self->entry.needed_node);
  list_init(&self->ipc.node);
  pipeline_attach(self);
  return PLAIT_OK;
}

void device_op_describe(device_op *self, device_job *job, gpu_path wanted, const plan *one_round) {
  operation *operation = self->operation;
  self->group = operation->group->id;
  self->high_priority = runnable_is_urgent(&operation->runnable);
  self->settings = job->settings;
  /* A group that has run out of memory for a plan has failed. */
  bool lacks_plan = operation_is_collective(operation) && !operation->args.plan;
  self->ipc.staged_reason = lacks_plan ? STAGED_NO_MEMORY : route_choose(self, job, wanted, one_round);
  process_lock();
  ipc_table_add_call(self, job);
  task_wrap(self->work, task_retain(operation->work));
  task_launch(self->work);
  process_unlock();
}

bool device_op_send_frame(device_op *self, int rank, frame header, const void *payload, size_t length) {
  channel *to = self->operation->group->channels[rank];
  void *room = to->endpoint->ops->reserve(to->endpoint, length, NULL);
  if (!room) {
    operation_wait_for_room(self->operation, device_op_channel(self, rank));
    return false;
  }
  memcpy(room, payload, length);
  header.channel = to->remote_key;
  to->endpoint->ops->commit(to->endpoint, &header, length, NULL);
  peer_mark_dirty(to->peer);
  return true;
}

/* The operation may have ended and its group may have been destroyed, so the group is looked up by its id. */
void device_op_fail(device_op *self, plait_status status) {
  if (self->fault)
    return;
  worker *worker = self->operation->worker;
  worker_lock(worker);
  plait_group *group = group_find(worker, self->group);
  if (group && !group->failure.status) {
    group_abort(group, status, "cannot use its device", plait_last_error());
    (void)group_status(group);
  }
  if (group)
    late_failure_note(group, self->work);
  self->fault_text = strdup(plait_last_error());
  self->fault = status;
  worker_unlock(worker);
}

void device_op_abandon(device_op *self) {
  self->abandoned = true;
  thread_signal_raise(&self->context->completions.wakeup);
}

void device_op_end(device_op *self) {
  device_context *context = self->context;
  plait_work *work = self->work;
  if (self->ipc.buffer)
    ipc_table_end_call(self);
  plait_status fault = work->inherited ? PLAIT_OK : self->fault;
  task_end(work, fault ? fault : work->inherited, fault ? self->fault_text : NULL);
  thread_signal_raise(&context->queues.wakeup);
}
