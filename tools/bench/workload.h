/* One collective on one group, with its buffers: gives it input, starts it and checks its output. */
#ifndef PLAIT_TOOLS_WORKLOAD_H
#define PLAIT_TOOLS_WORKLOAD_H

#include "bench/layout.h"
#include "bench/pattern.h"
#include "bench/place.h"
#include "bench/request.h"

/* What one row of results measures. Each call has buffers of its own. */
typedef struct point {
  const collective *collective;
  plait_dtype dtype;
  plait_op op; /* unused where nothing is reduced */
  routes routes;
  size_t bytes;
  int unaligned; /* elements by which each buffer starts late */
  int batches;   /* in an iteration */
  int fused;     /* calls in a batch */
} point;

typedef struct workload {
  plait_group *group;
  size_t seed;     /* of its data; no two workloads that run at once share one */
  bool background; /* it runs and is checked, but is not timed */
  place place;
  size_t room; /* in each buffer */
  unsigned char *buffers[2];

  /* Set by workload_shape. */
  point point;
  pattern pattern;
  layout layout;
  size_t bytes; /* the point's, rounded down or taken from its split */
  call *calls;
  plait_work **works; /* one for each batch; NULL where none is pending */

  size_t iteration; /* the same on all ranks */
} workload;

/* world_rank chooses the device. */
workload workload_create(const request *request, plait_group *group, int world_rank);
void workload_destroy(workload *self);

/* Lays out the point's calls, and makes room for them. All ranks of the group call this. */
void workload_shape(workload *self, const point *point, bool in_place);

/* In one iteration. */
size_t workload_calls(const workload *self);

/* False in the background, and where this rank has no message to send or receive. */
bool workload_is_timed(const workload *self);

/* Writes input that differs from the last iteration's, so that an output left as it was counts as wrong. */
void workload_rewrite(workload *self);

/* Starts one batch; work is as for a collective, and is left as it is on an idle rank. */
void workload_start_batch(const workload *self, int batch, plait_work **work);

/* Start one iteration, and wait for its end. Blocking calls on a device have only been queued in between. */
void workload_start(workload *self, bool blocking);
void workload_wait(workload *self);

/* This rank's wrong elements after one iteration on rewritten input. */
size_t workload_count_wrong(const workload *self);

#endif
