/* Chooses between the direct and the staged path, from what all neighbors know alike. */
#include "device/device_op.h"
#include "device/group_state.h"

static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

bool route_is_neighbor(const plait_group *group, int rank) {
  return rank != group->rank && !endpoint_capabilities(group_peer(group, rank)->endpoint)->uses_network;
}

static staged_reason find_local_obstacle(const device_job *job, const driver_ops *driver) {
  return job->settings.path == PATH_STAGED ? STAGED_BY_SETTING : driver->has_kernels() ? NOT_STAGED : STAGED_NO_KERNELS;
}

staged_reason route_find_obstacle(const device_job *job, const plait_group *group, const driver_ops *driver) {
  const topology *topology = group->topology;
  int host = topology->host_of[group->rank], size = host_size(topology, host);
  int next = rank_at(topology, host, (topology->local_rank_of[group->rank] + 1) % size);
  staged_reason obstacle = find_local_obstacle(job, driver);
  if (!obstacle && group->size > 1 && !route_is_neighbor(group, next))
    return STAGED_NETWORK;
  return !obstacle && size > DEVICE_MAX_OPERANDS ? STAGED_TOO_MANY_RANKS : obstacle;
}

static staged_reason find_reason(const device_op *self, const device_job *job, gpu_path wanted) {
  const operation *operation = self->operation;
  const call_args *args = &operation->args;
  const driver_ops *driver = self->context->device.driver;
  bool is_collective = args->kind == OPERATION_COLLECTIVE;
  staged_reason reason =
      is_collective ? route_find_obstacle(job, operation->group, driver) : find_local_obstacle(job, driver);
  if (reason)
    return reason;
  if (!is_collective && args->call.root != PLAIT_ANY_SOURCE && !route_is_neighbor(operation->group, args->call.root))
    return STAGED_NETWORK;
  bool is_empty = args->call.count == 0 && args->call.form != CALL_UNEVEN;
  if (args->parts || is_empty || (wanted == GPU_STAGED && job->settings.path != PATH_DIRECT))
    return STAGED_SMALL_CALL;
  return args->call.form == CALL_UNEVEN && operation->group->topology->host_count > 1 ? STAGED_ALGORITHM : NOT_STAGED;
}

/* A call of several pieces has to keep the slices of the CPU's plan, which runs on the same pieces if a neighbor
 * refuses. */
static const plan *choose_plan(const device_op *self, gpu_path wanted, const plan *one_round) {
  const plan *own = self->operation->args.plan;
  return !one_round || (own->slices > 1 && (wanted == GPU_SLICED || self->layout.pieces > 1)) ? own : one_round;
}

static staged_reason find_schedule(device_op *self, gpu_path wanted, const plan *one_round) {
  const operation *operation = self->operation;
  if (operation->args.kind != OPERATION_COLLECTIVE)
    self->route.schedule = operation->args.kind == OPERATION_SEND ? &send_schedule : &receive_schedule;
  else if (!(self->route.schedule = device_group_schedule(operation->group, choose_plan(self, wanted, one_round))))
    return STAGED_NO_MEMORY;
  return self->route.schedule->fits ? NOT_STAGED : STAGED_ALGORITHM;
}

/* Pinned memory must hold both the schedule's blocks and the whole piece, which a refusal needs. */
static void measure(device_route *route, const staging_layout *layout, const call_args *args) {
  const device_schedule *schedule = route->schedule;
  route->rounds = schedule->rounds;
  route->feeds_peers = schedule->shares_results || schedule->cpu_plan;
  route->dtype = schedule->reduction_count > 0 ? (plait_dtype)args->call.dtype : PLAIT_U8;
  route->block_bytes[0] = pool_align(layout->longest < layout->piece_bytes ? layout->longest : layout->piece_bytes);
  route->block_bytes[1] = route->block_bytes[0] * (size_t)call_widening(&args->call);
  route->partials_at = (size_t)schedule->pinned[0] * route->block_bytes[0];
  route->programs_at = larger(layout->bytes, route->partials_at + (size_t)schedule->pinned[1] * route->block_bytes[1]);
  size_t blocks = args->plan ? larger((size_t)args->plan->role.size, (size_t)args->plan->slices) : 1;
  route->chain_length = larger((size_t)schedule->reduction_count,
                               (larger((size_t)schedule->copy_count, blocks) - 1) / DEVICE_MAX_OPERANDS + 1);
  route->pinned_bytes = route->programs_at + route->rounds * route->chain_length * sizeof(device_program);
  route->ipc_bytes = layout->input_bytes + (size_t)schedule->results * route->block_bytes[0] +
                     route->chain_length * sizeof(device_program);
}

/* A message's second neighbor is known only once it has been matched. */
static void list_neighbors(device_op *self) {
  const plait_group *group = self->operation->group;
  const call_args *args = &self->operation->args;
  int host = group->topology->host_of[group->rank];
  for (int i = 0; i < self->ipc.neighbor_count; i++)
    self->ipc.neighbors[i].rank = args->kind == OPERATION_COLLECTIVE ? rank_at(group->topology, host, i)
                                  : i == 0                           ? group->rank
                                                                     : args->call.root;
}

staged_reason route_choose(device_op *self, const device_job *job, gpu_path wanted, const plan *one_round) {
  operation *operation = self->operation;
  staged_reason reason = find_reason(self, job, wanted);
  bool uses_cpu = reason || (operation_is_collective(operation) && !one_round);
  staging_lay_out(&self->layout, operation, self->layout.inputs.extents, job->settings.region_bytes, uses_cpu);
  self->route = (device_route){.rank = operation->group->rank, .pinned_bytes = self->layout.bytes};
  list_neighbors(self);
  if (!reason && !(reason = find_schedule(self, wanted, one_round)))
    measure(&self->route, &self->layout, &operation->args);
  return reason;
}
