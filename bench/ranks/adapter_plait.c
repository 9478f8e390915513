/* The timer's calls in plait. With BENCH_SUBSLICE they run on that part of the job's mesh, and the other ranks sleep.
 * BENCH_TYPE names a 16-bit type for all-reduces. */
#include "adapter.h"
#include "require_plait.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

static plait_group *job, *world;
static int me, ranks, next, previous;
static plait_op own_sum;
static plait_dtype dtype = PLAIT_F32;

int adapter_narrow_mantissa(void) { return dtype == PLAIT_F32 ? 0 : dtype == PLAIT_F16 ? 10 : 7; }

static plait_status add_floats(const void *left, const void *right, void *restrict result, size_t count, void *unused) {
  (void)unused;
  for (size_t i = 0; i < count; i++)
    ((float *)result)[i] = ((const float *)left)[i] + ((const float *)right)[i];
  return PLAIT_OK;
}

/* Gives NULL to a rank outside. */
static plait_group *group_of_subslice(const char *ranges) {
  plait_mesh *mesh = NULL, *part = NULL;
  plait_group *group = NULL;
  require_ok(plait_mesh_create(job, NULL, &mesh));
  require_ok(plait_mesh_select(mesh, ranges, &part));
  require_ok(plait_mesh_group(part, NULL, NULL, &group));
  plait_mesh_destroy(part);
  plait_mesh_destroy(mesh);
  /* As in a real job, the members have links to the other ranks too. */
  require_ok(plait_barrier(job, NULL));
  require_ok(plait_group_set_timeout(job, INFINITY));
  return group;
}

void adapter_join(int *rank, int *size) {
  require_ok(plait_init(NULL, &job));
  const char *ranges = getenv("BENCH_SUBSLICE"), *type = getenv("BENCH_TYPE");
  if (type)
    dtype = strcmp(type, "float16") == 0 ? PLAIT_F16 : PLAIT_BF16;
  world = ranges ? group_of_subslice(ranges) : job;
  if (!world) {
    adapter_leave();
    exit(EXIT_SUCCESS);
  }
  *rank = me = plait_rank(world);
  *size = ranks = plait_size(world);
  next = (me + 1) % ranks;
  previous = (me + ranks - 1) % ranks;
  require_ok(plait_op_create("own sum", PLAIT_F32, 1, true, add_floats, NULL, &own_sum));
}

void adapter_leave(void) {
  if (world != job)
    require_ok(plait_barrier(job, NULL));
  require_ok(plait_finalize(job));
}

static plait_status receive(call_id id, float *out, size_t count) {
  plait_message message;
  if (id == CALL_PING_PONG)
    return plait_recv(world, out, count, PLAIT_F32, previous, 0, NULL, NULL);
  if (id == CALL_PING_PONG_ANY)
    return plait_recv_up_to(world, out, count, PLAIT_F32, PLAIT_ANY_SOURCE, PLAIT_ANY_TAG, &message, NULL);
  require_ok(plait_probe(world, previous, PLAIT_ANY_TAG, &message));
  return plait_recv(world, out, message.count, PLAIT_F32, previous, message.tag, NULL, NULL);
}

static plait_status ping_pong(call_id id, const float *in, float *out, size_t count) {
  if (me == 0)
    require_ok(plait_send(world, in, count, PLAIT_F32, 1, 0, NULL));
  require_ok(receive(id, out, count));
  return me == 0 ? PLAIT_OK : plait_send(world, in, count, PLAIT_F32, next, 0, NULL);
}

static plait_status exchange(const float *in, float *out, size_t count) {
  plait_work *works[2];
  require_ok(plait_recv(world, out, count, PLAIT_F32, previous, 0, NULL, &works[0]));
  require_ok(plait_send(world, in, count, PLAIT_F32, next, 0, &works[1]));
  return plait_wait_all(works, 2, NULL);
}

static plait_status halo(call_id id, const float *in, float *out, size_t half) {
  plait_work *works[HALO_CALLS];
  require_ok(plait_recv(world, out, half, PLAIT_F32, previous, 0, NULL, &works[0]));
  require_ok(plait_recv(world, out + half, half, PLAIT_F32, next, 1, NULL, &works[1]));
  require_ok(plait_send(world, in, half, PLAIT_F32, next, 0, &works[2]));
  require_ok(plait_send(world, in + half, half, PLAIT_F32, previous, 1, &works[3]));
  if (id == CALL_HALO_WAIT_ALL)
    return plait_wait_all(works, HALO_CALLS, NULL);
  for (size_t i = 0, index; i < HALO_CALLS; i++)
    require_ok(plait_wait_any(works, HALO_CALLS, &index));
  return PLAIT_OK;
}

static plait_status allreduces(const float *in, float *out, size_t count, int calls) {
  plait_work *works[CALLS_AT_ONCE];
  for (int i = 0; i < calls; i++, in += count, out += count)
    require_ok(plait_allreduce(world, in, out, count, PLAIT_F32, PLAIT_SUM, &works[i]));
  return plait_wait_all(works, (size_t)calls, NULL);
}

static plait_status call(call_id id, const blocks *in, const blocks *out) {
  float *from = in->data, *to = out->data;
  size_t sent = in->counts[0], received = out->counts[0];
  switch (id) {
  case CALL_ALLREDUCE:
    return plait_allreduce(world, from, to, dtype == PLAIT_F32 ? sent : 2 * sent, dtype, PLAIT_SUM, NULL);
  case CALL_REDUCE:
    return plait_reduce(world, from, to, sent, PLAIT_F32, PLAIT_SUM, 0, NULL);
  case CALL_BROADCAST:
    return plait_broadcast(world, me == 0 ? from : to, sent, PLAIT_F32, 0, NULL);
  case CALL_BARRIER:
    return plait_barrier(world, NULL);
  case CALL_REDUCE_SCATTER:
    return plait_reduce_scatter(world, from, to, sent, PLAIT_F32, PLAIT_SUM, NULL);
  case CALL_ALLGATHER:
    return plait_allgather(world, from, to, sent, PLAIT_F32, NULL);
  case CALL_GATHER:
    return plait_gather(world, from, to, sent, PLAIT_F32, 0, NULL);
  case CALL_SCATTER:
    return plait_scatter(world, from, to, sent, PLAIT_F32, 0, NULL);
  case CALL_ALLTOALL:
    return plait_alltoall(world, from, to, sent, PLAIT_F32, NULL);
  case CALL_REDUCE_SCATTERV:
    return plait_reduce_scatterv(world, from, in->counts, in->offsets, to, PLAIT_F32, PLAIT_SUM, NULL);
  case CALL_ALLGATHERV:
    return plait_allgatherv(world, from, to, out->counts, out->offsets, PLAIT_F32, NULL);
  case CALL_GATHERV:
    return plait_gatherv(world, from, sent, to, out->counts, out->offsets, PLAIT_F32, 0, NULL);
  case CALL_SCATTERV:
    return plait_scatterv(world, from, in->counts, in->offsets, to, received, PLAIT_F32, 0, NULL);
  case CALL_ALLTOALLV:
    return plait_alltoallv(world, from, in->counts, in->offsets, to, out->counts, out->offsets, PLAIT_F32, NULL);
  case CALL_PING_PONG:
  case CALL_PING_PONG_ANY:
  case CALL_PING_PONG_PROBE:
    return ping_pong(id, from, to, sent);
  case CALL_EXCHANGE:
    return exchange(from, to, sent);
  case CALL_ASYNC_ALLREDUCE:
    return allreduces(from, to, sent, 1);
  case CALL_ASYNC_ALLREDUCES:
    return allreduces(from, to, sent / CALLS_AT_ONCE, CALLS_AT_ONCE);
  case CALL_SENDRECV:
    return plait_sendrecv(world, from, sent, PLAIT_F32, next, 0, to, sent, PLAIT_F32, previous, 0, NULL, NULL);
  case CALL_SHIFT:
    return plait_sendrecv(world, from, sent, PLAIT_F32, next ? next : PLAIT_NOBODY, 0, to, sent, PLAIT_F32,
                          me ? previous : PLAIT_NOBODY, 0, NULL, NULL);
  case CALL_HALO_WAIT_ALL:
  case CALL_HALO_WAIT_ANY:
    return halo(id, from, to, sent / 2);
  case CALL_SCAN:
    return plait_scan(world, from, to, sent, PLAIT_F32, PLAIT_SUM, NULL);
  case CALL_EXSCAN:
    return plait_exscan(world, from, to, sent, PLAIT_F32, PLAIT_SUM, NULL);
  case CALL_MAXLOC:
    return plait_allreduce(world, from, to, sent / 2, PLAIT_F32_LOC, PLAIT_MAXLOC, NULL);
  case CALL_OWN_SUM:
    return plait_allreduce(world, from, to, sent, PLAIT_F32, own_sum, NULL);
  case CALL_WITH_TIMEOUT:
    require_ok(plait_set_next_timeout(60));
    return plait_allreduce(world, from, to, sent, PLAIT_F32, PLAIT_SUM, NULL);
  }
  return PLAIT_ERROR_ARGUMENT;
}

void adapter_call(call_id id, const blocks *in, const blocks *out) { require_ok(call(id, in, out)); }
