/* The timer's calls in MPI, whose default error handler ends the job. */
#include "adapter.h"
#include <mpi.h>

static int me, ranks, next, previous;
static MPI_Op own_sum;

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI prescribes these types */
static void add_floats(void *in, void *inout, int *count, MPI_Datatype *type) {
  (void)type;
  const float *restrict left = in;
  float *restrict right = inout;
  for (int i = 0, end = *count; i < end; i++)
    right[i] += left[i];
}

int adapter_narrow_mantissa(void) { return 0; }

void adapter_join(int *rank, int *size) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Op_create(add_floats, 1, &own_sum);
  next = (me + 1) % ranks;
  previous = (me + ranks - 1) % ranks;
  *rank = me;
  *size = ranks;
}

void adapter_leave(void) { MPI_Finalize(); }

static int receive(call_id id, float *out, int count) {
  MPI_Status status;
  if (id == CALL_PING_PONG)
    return MPI_Recv(out, count, MPI_FLOAT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (id == CALL_PING_PONG_ANY) {
    MPI_Recv(out, count, MPI_FLOAT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    return MPI_Get_count(&status, MPI_FLOAT, &count);
  }
  MPI_Probe(previous, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
  MPI_Get_count(&status, MPI_FLOAT, &count);
  return MPI_Recv(out, count, MPI_FLOAT, previous, status.MPI_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static int ping_pong(call_id id, const float *in, float *out, int count) {
  if (me == 0)
    MPI_Send(in, count, MPI_FLOAT, 1, 0, MPI_COMM_WORLD);
  receive(id, out, count);
  return me == 0 ? MPI_SUCCESS : MPI_Send(in, count, MPI_FLOAT, next, 0, MPI_COMM_WORLD);
}

static int exchange(const float *in, float *out, int count) {
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Irecv(out, count, MPI_FLOAT, previous, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Isend(in, count, MPI_FLOAT, next, 0, MPI_COMM_WORLD, &requests[1]);
  return MPI_Waitall(2, requests, statuses);
}

static int halo(call_id id, const float *in, float *out, int half) {
  MPI_Request requests[HALO_CALLS];
  MPI_Status statuses[HALO_CALLS];
  MPI_Irecv(out, half, MPI_FLOAT, previous, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Irecv(out + half, half, MPI_FLOAT, next, 1, MPI_COMM_WORLD, &requests[1]);
  MPI_Isend(in, half, MPI_FLOAT, next, 0, MPI_COMM_WORLD, &requests[2]);
  MPI_Isend(in + half, half, MPI_FLOAT, previous, 1, MPI_COMM_WORLD, &requests[3]);
  if (id == CALL_HALO_WAIT_ALL)
    return MPI_Waitall(HALO_CALLS, requests, statuses);
  for (int i = 0, index; i < HALO_CALLS; i++)
    MPI_Waitany(HALO_CALLS, requests, &index, statuses);
  return MPI_SUCCESS; /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker): it does not know MPI_Waitany */
}

static int allreduces(const float *in, float *out, int count, int calls) {
  MPI_Request requests[CALLS_AT_ONCE];
  MPI_Status statuses[CALLS_AT_ONCE];
  for (int i = 0; i < calls; i++, in += count, out += count)
    MPI_Iallreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &requests[i]);
  /* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): it takes the whole array to be waited for */
  return MPI_Waitall(calls, requests, statuses);
}

static int call(call_id id, const blocks *in, const blocks *out) {
  MPI_Comm world = MPI_COMM_WORLD;
  MPI_Datatype type = MPI_FLOAT;
  float *from = in->data, *to = out->data;
  int sent = in->int_counts[0], received = out->int_counts[0];
  switch (id) {
  case CALL_ALLREDUCE:
  case CALL_WITH_TIMEOUT:
    return MPI_Allreduce(from == to ? MPI_IN_PLACE : from, to, sent, type, MPI_SUM, world);
  case CALL_REDUCE:
    return MPI_Reduce(from, to, sent, type, MPI_SUM, 0, world);
  case CALL_BROADCAST:
    return MPI_Bcast(me == 0 ? from : to, sent, type, 0, world);
  case CALL_BARRIER:
    return MPI_Barrier(world);
  case CALL_REDUCE_SCATTER:
    return MPI_Reduce_scatter_block(from, to, sent, type, MPI_SUM, world);
  case CALL_ALLGATHER:
    return MPI_Allgather(from, sent, type, to, sent, type, world);
  case CALL_GATHER:
    return MPI_Gather(from, sent, type, to, sent, type, 0, world);
  case CALL_SCATTER:
    return MPI_Scatter(from, sent, type, to, sent, type, 0, world);
  case CALL_ALLTOALL:
    return MPI_Alltoall(from, sent, type, to, sent, type, world);
  case CALL_REDUCE_SCATTERV:
    return MPI_Reduce_scatter(from, to, in->int_counts, type, MPI_SUM, world);
  case CALL_ALLGATHERV:
    return MPI_Allgatherv(from, sent, type, to, out->int_counts, out->int_offsets, type, world);
  case CALL_GATHERV:
    return MPI_Gatherv(from, sent, type, to, out->int_counts, out->int_offsets, type, 0, world);
  case CALL_SCATTERV:
    return MPI_Scatterv(from, in->int_counts, in->int_offsets, type, to, received, type, 0, world);
  case CALL_ALLTOALLV:
    return MPI_Alltoallv(from, in->int_counts, in->int_offsets, type, to, out->int_counts, out->int_offsets, type,
                         world);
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
    return MPI_Sendrecv(from, sent, type, next, 0, to, sent, type, previous, 0, world, MPI_STATUS_IGNORE);
  case CALL_SHIFT:
    return MPI_Sendrecv(from, sent, type, next ? next : MPI_PROC_NULL, 0, to, sent, type, me ? previous : MPI_PROC_NULL,
                        0, world, MPI_STATUS_IGNORE);
  case CALL_HALO_WAIT_ALL:
  case CALL_HALO_WAIT_ANY:
    return halo(id, from, to, sent / 2);
  case CALL_SCAN:
    return MPI_Scan(from, to, sent, type, MPI_SUM, world);
  case CALL_EXSCAN:
    return MPI_Exscan(from, to, sent, type, MPI_SUM, world);
  case CALL_MAXLOC:
    return MPI_Allreduce(from, to, sent / 2, MPI_FLOAT_INT, MPI_MAXLOC, world);
  case CALL_OWN_SUM:
    return MPI_Allreduce(from, to, sent, type, own_sum, world);
  }
  return MPI_ERR_ARG;
}

void adapter_call(call_id id, const blocks *in, const blocks *out) { call(id, in, out); }
