/* Preloaded into plait bench, to spoil its float32 calls or to tell how it makes them. PLAIT_TEST_MEDDLING says which:
 *   skip   all ranks leave the call out, after the first
 *   flip   one bit of rank 1's last all-reduce element is wrong
 *   swap   the first two blocks of an all-to-all's output change places
 *   trace  each call of interest prints a word */
#include <dlfcn.h>
#include <plait.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static bool asked(const char *meddling) {
  const char *wanted = getenv("PLAIT_TEST_MEDDLING");
  return wanted && !strcmp(wanted, meddling);
}

static void trace(const char *word) {
  if (asked("trace"))
    fprintf(stderr, "%s\n", word);
}

static bool skips(plait_dtype dtype) {
  static int calls;
  return dtype == PLAIT_F32 && asked("skip") && calls++;
}

#define UNLESS_SKIPPED(function, ...) (skips(dtype) ? PLAIT_OK : REAL(function)(group, __VA_ARGS__, work))

plait_status plait_allreduce(plait_group *group, const void *in, void *out, size_t count, plait_dtype dtype,
                             plait_op op, plait_work **work) {
  static float previous;
  float first = *(const float *)in;
  trace(work ? "asynchronous" : "call");
  trace(first == previous ? "same_input" : "new_input");
  previous = first;
  plait_status status = UNLESS_SKIPPED(plait_allreduce, in, out, count, dtype, op);
  if (asked("flip") && plait_rank(group) == 1)
    ((uint32_t *)out)[count - 1] ^= 1;
  return status;
}

plait_status plait_alltoall(plait_group *group, const void *in, void *out, size_t count_per_rank, plait_dtype dtype,
                            plait_work **work) {
  plait_status status = UNLESS_SKIPPED(plait_alltoall, in, out, count_per_rank, dtype);
  uint32_t *elements = out;
  for (size_t i = 0; asked("swap") && i < count_per_rank; i++) {
    uint32_t first = elements[i];
    elements[i] = elements[count_per_rank + i];
    elements[count_per_rank + i] = first;
  }
  return status;
}

plait_status plait_reduce(plait_group *group, const void *in, void *out, size_t count, plait_dtype dtype, plait_op op,
                          int root, plait_work **work) {
  return UNLESS_SKIPPED(plait_reduce, in, out, count, dtype, op, root);
}

plait_status plait_reduce_scatter(plait_group *group, const void *in, void *out, size_t count_per_rank,
                                  plait_dtype dtype, plait_op op, plait_work **work) {
  return UNLESS_SKIPPED(plait_reduce_scatter, in, out, count_per_rank, dtype, op);
}

plait_status plait_allgather(plait_group *group, const void *in, void *out, size_t count_per_rank, plait_dtype dtype,
                             plait_work **work) {
  return UNLESS_SKIPPED(plait_allgather, in, out, count_per_rank, dtype);
}

plait_status plait_gather(plait_group *group, const void *in, void *out, size_t count_per_rank, plait_dtype dtype,
                          int root, plait_work **work) {
  return UNLESS_SKIPPED(plait_gather, in, out, count_per_rank, dtype, root);
}

plait_status plait_scatter(plait_group *group, const void *in, void *out, size_t count_per_rank, plait_dtype dtype,
                           int root, plait_work **work) {
  return UNLESS_SKIPPED(plait_scatter, in, out, count_per_rank, dtype, root);
}

plait_status plait_broadcast(plait_group *group, void *buffer, size_t count, plait_dtype dtype, int root,
                             plait_work **work) {
  return UNLESS_SKIPPED(plait_broadcast, buffer, count, dtype, root);
}

plait_status plait_batch_end(plait_work **work) {
  trace("batch");
  return REAL(plait_batch_end)(work);
}

plait_status plait_alloc(size_t bytes, void **memory) {
  trace("alloc");
  return REAL(plait_alloc)(bytes, memory);
}
