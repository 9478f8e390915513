/* The algorithms, and the choice among them. */
#ifndef PLAIT_ALGORITHM_ALGORITHM_H
#define PLAIT_ALGORITHM_ALGORITHM_H

#include "plan/plan.h"

#include <plait/status.h>

/* X(collective, name, generator). Each generator has a file of its name. */
#define ALGORITHMS(X)                                                                                                  \
  X(ALLREDUCE, direct, allreduce_direct)                                                                               \
  X(ALLREDUCE, butterfly, allreduce_butterfly)                                                                         \
  X(ALLREDUCE, tree, allreduce_tree)                                                                                   \
  X(ALLREDUCE, sliced, allreduce_sliced)                                                                               \
  X(REDUCE, direct, reduce_direct)                                                                                     \
  X(REDUCE, sliced, reduce_sliced)                                                                                     \
  X(REDUCE_SCATTER, direct, reduce_scatter_direct)                                                                     \
  X(ALLGATHER, direct, allgather_direct)                                                                               \
  X(GATHER, direct, gather_direct)                                                                                     \
  X(SCATTER, direct, scatter_direct)                                                                                   \
  X(ALLTOALL, direct, alltoall_direct)                                                                                 \
  X(BROADCAST, direct, broadcast_direct)                                                                               \
  X(BROADCAST, tree, broadcast_tree)                                                                                   \
  X(BROADCAST, chain, broadcast_chain)                                                                                 \
  X(BARRIER, direct, allreduce_direct)                                                                                 \
  X(BARRIER, butterfly, allreduce_butterfly)                                                                           \
  X(BARRIER, tree, allreduce_tree)

typedef enum algorithm_id {
#define ENUMERATE(collective, name, generator) ALGORITHM_##collective##_##name,
  ALGORITHMS(ENUMERATE)
#undef ENUMERATE
      ALGORITHM_COUNT
} algorithm_id;

plan_generator allreduce_direct, allreduce_butterfly, allreduce_tree, allreduce_sliced, reduce_direct, reduce_sliced,
    reduce_scatter_direct, allgather_direct, gather_direct, scatter_direct, alltoall_direct, broadcast_direct,
    broadcast_tree, broadcast_chain;

typedef struct algorithm {
  collective collective;
  const char *name;
  plan_generator *generate;
} algorithm;

extern const algorithm algorithms[ALGORITHM_COUNT];

#endif
