/* What the timer needs from a library. The reduction is a sum and the root rank 0. A failure exits. */
#ifndef BENCH_ADAPTER_H
#define BENCH_ADAPTER_H

#include <stdbool.h>
#include <stddef.h>

typedef enum call_id {
  CALL_ALLREDUCE,
  CALL_REDUCE,
  CALL_BROADCAST,
  CALL_BARRIER,
  CALL_REDUCE_SCATTER,
  CALL_ALLGATHER,
  CALL_GATHER,
  CALL_SCATTER,
  CALL_ALLTOALL,
  CALL_REDUCE_SCATTERV,
  CALL_ALLGATHERV,
  CALL_GATHERV,
  CALL_SCATTERV,
  CALL_ALLTOALLV,
  CALL_PING_PONG,        /* blocking messages go once around the ranks, from rank 0 */
  CALL_EXCHANGE,         /* an asynchronous receive from the previous rank, a send to the next, and both waits */
  CALL_ASYNC_ALLREDUCE,  /* and its wait */
  CALL_ASYNC_ALLREDUCES, /* CALLS_AT_ONCE of them, each on its own part of the buffers, and then their waits */
  CALL_SENDRECV,         /* to the next rank and from the previous one */
  CALL_SHIFT,            /* the same along a line, whose ends name nobody */
  /* Asynchronous messages: the first half of the input to the next rank, and the second to the previous one. */
  CALL_HALO_WAIT_ALL,
  CALL_HALO_WAIT_ANY,
  CALL_PING_PONG_ANY,   /* each receive takes any source and tag, and tells what came */
  CALL_PING_PONG_PROBE, /* each receive follows a probe of any tag */
  CALL_SCAN,
  CALL_EXSCAN,
  CALL_MAXLOC,       /* an all-reduce in which each second float's bits are a location */
  CALL_OWN_SUM,      /* an all-reduce by a function of the timer's */
  CALL_WITH_TIMEOUT, /* an all-reduce with a timeout of its own, which MPI does without */
} call_id;

enum { CALLS_AT_ONCE = 16, HALO_CALLS = 4, MAX_RANKS = 1024 };

/* A buffer's blocks, in floats. Each array is there in plait's type and in MPI's, so that neither has to convert. */
typedef struct blocks {
  float *data;
  size_t total;
  size_t counts[MAX_RANKS], offsets[MAX_RANKS];
  int int_counts[MAX_RANKS], int_offsets[MAX_RANKS];
} blocks;

/* An all-reduce may take each float as two 16-bit floats, with this many bits of mantissa; 0 if not. */
int adapter_narrow_mantissa(void);

void adapter_join(int *rank, int *size);
void adapter_leave(void);

/* A broadcast sends the root's in to the others' out. MPI's adapter works in place only for an all-reduce. */
void adapter_call(call_id id, const blocks *in, const blocks *out);

#endif
