/* The table of collectives. */
#include "bench/collective.h"

#include "cli/cli.h"

static plait_status allreduce(const call *call, plait_work **work) {
  return plait_allreduce(call->group, call->in, call->out, call->count, call->dtype, call->op, work);
}

static plait_status reduce(const call *call, plait_work **work) {
  return plait_reduce(call->group, call->in, call->out, call->count, call->dtype, call->op, call->root, work);
}

static plait_status reduce_scatter(const call *call, plait_work **work) {
  return plait_reduce_scatter(call->group, call->in, call->out, call->count, call->dtype, call->op, work);
}

static plait_status allgather(const call *call, plait_work **work) {
  return plait_allgather(call->group, call->in, call->out, call->count, call->dtype, work);
}

static plait_status gather(const call *call, plait_work **work) {
  return plait_gather(call->group, call->in, call->out, call->count, call->dtype, call->root, work);
}

static plait_status scatter(const call *call, plait_work **work) {
  return plait_scatter(call->group, call->in, call->out, call->count, call->dtype, call->root, work);
}

static plait_status alltoall(const call *call, plait_work **work) {
  return plait_alltoall(call->group, call->in, call->out, call->count, call->dtype, work);
}

static plait_status broadcast(const call *call, plait_work **work) {
  return plait_broadcast(call->group, call->out, call->count, call->dtype, call->root, work);
}

static plait_status barrier(const call *call, plait_work **work) { return plait_barrier(call->group, work); }

static plait_status sendrecv(const call *call, plait_work **work) {
  int rank = plait_rank(call->group), ranks = plait_size(call->group);
  require(plait_send(call->group, call->in, call->count, call->dtype, (rank + 1) % ranks, 0, work));
  return plait_recv(call->group, call->out, call->count, call->dtype, (rank + ranks - 1) % ranks, 0, NULL, work);
}

static const collective collectives[] = {
    {"allreduce", allreduce, .bus_passes = 2, .reduces = true},
    {"reduce", reduce, .out = ROOT_ONLY, .reduces = true},
    {"reduce_scatter", reduce_scatter, .in = PER_RANK, .bus_passes = 1, .reduces = true},
    {"allgather", allgather, .out = PER_RANK, .bus_passes = 1},
    {"gather", gather, .out = PER_RANK | ROOT_ONLY, .bus_passes = 1},
    {"scatter", scatter, .in = PER_RANK | ROOT_ONLY, .bus_passes = 1},
    {"alltoall", alltoall, .in = PER_RANK, .out = PER_RANK, .bus_passes = 1},
    {"broadcast", broadcast, .in = ROOT_ONLY, .one_buffer = true},
    {"barrier", barrier, .no_data = true},
    {"sendrecv", sendrecv, .ring = true},
};

const collective *collective_at(size_t index) { return index < LENGTH(collectives) ? &collectives[index] : NULL; }

const collective *collective_named(const char *name) {
  for (size_t i = 0; i < LENGTH(collectives); i++)
    if (same_word(name, collectives[i].name))
      return &collectives[i];
  return NULL;
}

bool collective_has_root(const collective *collective) { return (collective->in | collective->out) & ROOT_ONLY; }

double collective_bus_factor(const collective *collective, int ranks) {
  return collective->bus_passes ? collective->bus_passes * (ranks - 1.0) / ranks : 1;
}

void require(plait_status status) {
  if (status != PLAIT_OK)
    fail("%s", plait_last_error());
}
