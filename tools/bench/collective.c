/* The table of collectives. */
#include "bench/collective.h"

#include "bench/layout.h"
#include "cli/cli.h"

#include <stdio.h>
#include <strings.h>

static plait_status allreduce(const call *call, plait_work **work) {
  return plait_allreduce(call->group, call->in, call->out, call->count, call->dtype, call->op, work);
}

static plait_status reduce(const call *call, plait_work **work) {
  return plait_reduce(call->group, call->in, call->out, call->count, call->dtype, call->op, call->root, work);
}

static plait_status scan(const call *call, plait_work **work) {
  return plait_scan(call->group, call->in, call->out, call->count, call->dtype, call->op, work);
}

static plait_status exscan(const call *call, plait_work **work) {
  return plait_exscan(call->group, call->in, call->out, call->count, call->dtype, call->op, work);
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

static plait_status reduce_scatterv(const call *call, plait_work **work) {
  return plait_reduce_scatterv(call->group, call->in, call->layout->in_counts, NULL, call->out, call->dtype, call->op,
                               work);
}

static plait_status allgatherv(const call *call, plait_work **work) {
  return plait_allgatherv(call->group, call->in, call->out, call->layout->out_counts, NULL, call->dtype, work);
}

static plait_status gatherv(const call *call, plait_work **work) {
  return plait_gatherv(call->group, call->in, call->layout->in_count, call->out, call->layout->out_counts, NULL,
                       call->dtype, call->root, work);
}

static plait_status scatterv(const call *call, plait_work **work) {
  return plait_scatterv(call->group, call->in, call->layout->in_counts, NULL, call->out, call->layout->out_count,
                        call->dtype, call->root, work);
}

static plait_status alltoallv(const call *call, plait_work **work) {
  return plait_alltoallv(call->group, call->in, call->layout->in_counts, NULL, call->out, call->layout->out_counts,
                         NULL, call->dtype, work);
}

plait_status start_messages(const call *call, plait_work **work) {
  const layout *layout = call->layout;
  size_t bytes = call->count * plait_dtype_size(call->dtype);
  plait_status status = PLAIT_OK;
  for (int i = 0; i < layout->blocks && !status; i++)
    status = plait_recv(call->group, (char *)call->out + (size_t)i * bytes, call->count, call->dtype,
                        layout->sources[i], 0, NULL, work);
  for (int i = 0; i < layout->target_count && !status; i++)
    status = plait_send(call->group, call->in, call->count, call->dtype, layout->targets[i], 0, work);
  return status;
}

static plait_status exchange(const call *call, int peer, const void *in, void *out, size_t count, plait_work **work) {
  plait_status status = plait_recv(call->group, out, count, call->dtype, peer, 0, NULL, work);
  return status ? status : plait_send(call->group, in, count, call->dtype, peer, 0, work);
}

/* An all-gather. In round k a rank swaps the blocks that it has with the rank whose number differs in bit k. */
static plait_status hypercube(const call *call, plait_work **work) {
  int rank = plait_rank(call->group), width = 1 << call->round, first = rank & -width;
  size_t bytes = call->count * plait_dtype_size(call->dtype);
  char *own = (char *)call->out + (size_t)first * bytes;
  plait_status status = PLAIT_OK;
  if (!call->round && own != call->in)
    status = exchange(call, rank, call->in, own, call->count, work);
  if (!status && width < plait_size(call->group))
    status = exchange(call, rank ^ width, call->round ? own : call->in,
                      (char *)call->out + (size_t)(first ^ width) * bytes, call->count * (size_t)width, work);
  return status;
}

/* An empty list stands for all ranks. */
static bool includes(const list *ranks, int rank) { return !ranks->count || list_holds(ranks, (size_t)rank); }

static bool to_the_next(const routes *routes, int ranks, int from, int to) {
  (void)routes;
  return to == (from + 1) % ranks;
}

static bool to_the_root(const routes *routes, int ranks, int from, int to) {
  (void)ranks;
  return to == routes->root && from != to && includes(&routes->sources, from);
}

static bool from_the_root(const routes *routes, int ranks, int from, int to) {
  (void)ranks;
  return from == routes->root && from != to && includes(&routes->destinations, to);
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
    {"scan", scan, .reduces = true, .scan = INCLUSIVE},
    {"exscan", exscan, .reduces = true, .scan = EXCLUSIVE},
    {"reduce_scatterv", reduce_scatterv, .in = PER_RANK, .bus_passes = 1, .reduces = true, .uneven = true},
    {"allgatherv", allgatherv, .out = PER_RANK, .bus_passes = 1, .uneven = true},
    {"gatherv", gatherv, .out = PER_RANK | ROOT_ONLY, .bus_passes = 1, .uneven = true},
    {"scatterv", scatterv, .in = PER_RANK | ROOT_ONLY, .bus_passes = 1, .uneven = true},
    {"alltoallv", alltoallv, .in = PER_RANK, .out = PER_RANK, .bus_passes = 1, .uneven = true},
    {"sendrecv", start_messages, .sends = to_the_next},
    {"hypercube", hypercube, .out = PER_RANK, .bus_passes = 1, .is_hypercube = true},
    {"incast", start_messages, .out = ROOT_ONLY, .sends = to_the_root},
    {"multicast", start_messages, .in = ROOT_ONLY, .sends = from_the_root},
};

/* PyTorch's calls on one tensor instead of a list. */
static const struct {
  const char *torch, *plait;
} aliases[] = {
    {"all_gather_base", "allgather"},
    {"reduce_scatter_base", "reduce_scatter"},
    {"all_to_all_single", "alltoall"},
};

const collective *collective_at(size_t index) { return index < LENGTH(collectives) ? &collectives[index] : NULL; }

const collective *collective_named(const char *name) {
  for (size_t i = 0; i < LENGTH(aliases); i++)
    if (same_word(name, aliases[i].torch))
      name = aliases[i].plait;
  for (size_t i = 0; i < LENGTH(collectives); i++)
    if (same_word(name, collectives[i].name))
      return &collectives[i];
  return NULL;
}

const char *collective_names(void) {
  static char names[256];
  for (size_t i = 0, length = 0; i < LENGTH(collectives); i++)
    length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "", collectives[i].name);
  return names;
}

bool collective_has_root(const collective *collective) { return (collective->in | collective->out) & ROOT_ONLY; }

bool collective_works_in_place(const collective *collective) {
  return !collective->sends && !(collective->uneven && collective->in & collective->out & PER_RANK);
}

bool collective_is_tuned(const collective *collective) {
  return !collective->uneven && !collective->sends && !collective->scan && !collective->is_hypercube;
}

int collective_rounds(const collective *collective, int ranks) {
  return collective->is_hypercube && ranks > 1 ? ffs(ranks) - 1 : 1;
}

int collective_messages_at_root(const collective *collective, const routes *routes, int ranks) {
  int messages = 0;
  for (int rank = 0; collective->sends && rank < ranks; rank++)
    messages +=
        collective->sends(routes, ranks, rank, routes->root) + collective->sends(routes, ranks, routes->root, rank);
  return messages;
}

double collective_bus_factor(const collective *collective, const routes *routes, int ranks) {
  if (collective->sends && collective_has_root(collective))
    return collective_messages_at_root(collective, routes, ranks);
  return collective->bus_passes ? collective->bus_passes * (ranks - 1.0) / ranks : 1;
}

bool spans_hosts(const plait_group *group) {
  for (int rank = 0; rank < plait_size(group); rank++)
    if (plait_group_host(group, rank))
      return true;
  return false;
}

void require(plait_status status) {
  if (status != PLAIT_OK)
    fail("%s", plait_last_error());
}

void finish_work(plait_work **work) {
  if (*work)
    require(plait_wait(*work));
  *work = NULL;
}
