/* A device op wraps the operation of a call on device memory, and follows the call until the device is done with it.
 *
 * One fact shapes this whole folder. Streams share a few in-order hardware queues, and a thread that frees memory or
 * loads a kernel holds the driver's lock until those queues are empty. So once a stream waits for a call, nothing
 * that is submitted later is sure to run before that call ends. Four rules follow:
 *
 *  - The worker and the completion thread never call the driver. They talk to the device through flags in pinned
 *    memory (sync_slot.h).
 *  - The loads of a call's input are queued as soon as there is memory for them. They wait for no peer.
 *  - Its commands, which write the output, are queued ahead of time only when the user asks a stream to wait. Each
 *    then comes right behind the wait for its release. Otherwise the submit thread queues each one when it is due.
 *  - Before a wait is queued, so is everything that peers may need from this rank's other groups and messages. Until
 *    that can be done, the calling thread waits. */
#ifndef PLAIT_DEVICE_DEVICE_OP_H
#define PLAIT_DEVICE_DEVICE_OP_H

#include "base/process.h"
#include "device/context.h"
#include "device/ipc_table.h"
#include "device/program.h"
#include "group/failure.h"

struct device_op {
  plait_work *work; /* the user's handle. It ends after the operation, when the device has reached the end */
  operation *operation;
  device_context *context;
  sync_slot *slot;
  uint64_t group; /* its id, since the call may outlive the group */
  bool high_priority;
  device_settings settings;
  /* The error of a driver call that has failed. */
  _Atomic plait_status fault;
  char *fault_text;
  _Atomic bool abandoned; /* after a fault: the device will never report its end */

  /* Each of these belongs to the module that declares its type. */
  device_route route;
  staging_layout layout;
  device_queue_entry entry;
  device_commands commands;
  device_pipeline pipeline;
  completion_watch watch;
  ipc_call ipc;
};

static inline char *device_op_pinned(const device_op *self, uint32_t piece) {
  return self->commands.pinned[piece % PIECES_IN_FLIGHT];
}

/* After a driver's error nobody can tell when the device is done with memory that it has been given. */
static inline bool device_op_leaks_memory(const device_op *self) {
  return self->fault && self->commands.loads_allowed > 0;
}

/* The flags that the device writes, at one moment. */
typedef struct device_flags {
  uint32_t loaded, copied_early, reached;
} device_flags;

static inline device_flags device_op_flags(const device_op *self) {
  const sync_flags *flags = self->slot->flags;
  return (device_flags){atomic_load_explicit(&flags->loaded, memory_order_acquire),
                        atomic_load_explicit(&flags->copied_early, memory_order_acquire),
                        atomic_load_explicit(&flags->reached, memory_order_acquire)};
}

/* It rises whenever one of them does. */
static inline uint32_t device_flags_sum(device_flags flags) {
  return flags.loaded + flags.copied_early + flags.reached;
}

static inline uint32_t device_op_released(const device_op *self) {
  return atomic_load_explicit(&self->slot->flags->released, memory_order_acquire);
}

/* False if the copy has been claimed already. */
static inline bool device_op_claim_copy(device_op *self, copy_claim claim) {
  copy_claim unclaimed = COPY_UNCLAIMED;
  return atomic_compare_exchange_strong(&self->commands.copy_to_host, &unclaimed, claim);
}

/* The block of a rank's input that is meant for this other rank. */
static inline int device_op_block_for(const device_op *self, int rank) {
  const call_args *args = &self->operation->args;
  return args->kind == OPERATION_COLLECTIVE && collectives[args->call.collective].input == SHAPE_BLOCK_PER_RANK ? rank
                                                                                                                : 0;
}

/* The one on which the operation waits for a neighbor. */
static inline channel *device_op_channel(const device_op *self, int rank) {
  return execution_of(self->operation)->channels[operation_is_collective(self->operation) ? rank : 0];
}

/* Sends a short frame on the group's channel to a neighbor. False if the operation has to wait for room. */
bool device_op_send_frame(device_op *self, int rank, frame header, const void *payload, size_t length);

/* Sets the released flag, which lets the device go on. */
void device_op_release(device_op *self, uint32_t value);
/* Records a driver's error, and fails the call's group. It takes the worker's lock. */
void device_op_fail(device_op *self, plait_status status);
void device_op_abandon(device_op *self);
/* For the completion thread, once the device is done with the call. */
void device_op_end(device_op *self);

#endif
