/* The timer's calls in plait. */
#include "adapter.h"
#include "require_plait.h"

static plait_group *world;
static int me;

void adapter_join(int *rank, int *size) {
  require_ok(plait_init(NULL, &world));
  *rank = me = plait_rank(world);
  *size = plait_size(world);
}

void adapter_leave(void) { require_ok(plait_finalize(world)); }

float *adapter_alloc(size_t bytes) {
  void *memory = NULL;
  require_ok(plait_alloc(bytes, &memory));
  return memory;
}

void adapter_free(float *memory) { require_ok(plait_free(memory)); }

void adapter_allreduce(float *in, float *out, size_t count) {
  require_ok(plait_allreduce(world, in, out, count, PLAIT_F32, PLAIT_SUM, NULL));
}

void adapter_reduce_scatter(float *in, float *out, size_t count) {
  require_ok(plait_reduce_scatter(world, in, out, count, PLAIT_F32, PLAIT_SUM, NULL));
}

void adapter_allgather(float *in, float *out, size_t count) {
  require_ok(plait_allgather(world, in, out, count, PLAIT_F32, NULL));
}

void adapter_alltoall(float *in, float *out, size_t count) {
  require_ok(plait_alltoall(world, in, out, count, PLAIT_F32, NULL));
}

void adapter_broadcast(float *in, float *out, size_t count) {
  require_ok(plait_broadcast(world, me == 0 ? in : out, count, PLAIT_F32, 0, NULL));
}
