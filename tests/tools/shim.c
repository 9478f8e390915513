/* Preloaded into plait bench, to spoil its float32 calls or to tell how it makes them. PLAIT_TEST_SHIM says which:
 *   skip   all ranks leave the call out, after the first
 *   flip   one bit of rank 1's last all-reduce element is wrong
 *   swap   the first two blocks of an all-to-all's output change places
 *   lose   a message lands elsewhere than in its receiver's buffer
 *   mix    a split puts neighbours together, so that groups of the right size have the wrong members
 *   nudge  the first value that a lookup gives is off by 0.01
 *   freeze an embedding's backward call is left out
 *   forget an embedding's restore is left out
 *   fill   from an embedding's save on, files cannot grow beyond 30,000 bytes
 *   slow   an all-reduce takes 20 ms longer on a group of several ranks
 *   cramp  once the job has ended, files cannot grow beyond 30,000 bytes
 *   trace  each call of interest prints a word
 *   details as trace, and an all-reduce prints NAME=VALUE for its input's alignment and for where ranks meet
 *   colours each rank prints the colour of its split
 *   groups rank 0 prints each group that it makes, and the group and stream of each all-reduce
 * It also serves as an OpenBLAS whose product is all zeros, and with "jitter" takes 20 ms for every third. */
#include <dlfcn.h>
#include <math.h>
#include <plait.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static bool asked(const char *fault) {
  const char *wanted = getenv("PLAIT_TEST_SHIM");
  return wanted && (!strcmp(wanted, fault) || (!strcmp(wanted, "details") && !strcmp(fault, "trace")));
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

static void print_details(const void *in) {
  static const char *const variables[] = {"MASTER_ADDR", "MASTER_PORT", "PLAIT_RENDEZVOUS"};
  fprintf(stderr, "misaligned=%zu\n", (size_t)in % 8);
  for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
    if (getenv(variables[i]))
      fprintf(stderr, "%s=%s\n", variables[i], getenv(variables[i]));
}

plait_status plait_allreduce(plait_group *group, const void *in, void *out, size_t count, plait_dtype dtype,
                             plait_op op, plait_work **work) {
  static float previous;
  float first = asked("trace") ? *(const float *)in : 0;
  trace(work ? "asynchronous" : "call");
  trace(first == previous ? "same_input" : "new_input");
  previous = first;
  if (asked("details"))
    print_details(in);
  if (asked("groups") && plait_rank(group) == 0)
    fprintf(stderr, "call %zu %p %p\n", count, (void *)group, (void *)plait_stream_current());
  plait_status status = UNLESS_SKIPPED(plait_allreduce, in, out, count, dtype, op);
  if (asked("slow") && plait_size(group) > 1)
    usleep(20000);
  if (asked("flip") && work)
    (void)plait_work_wait_for(*work, INFINITY);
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

plait_status plait_scan(plait_group *group, const void *in, void *out, size_t count, plait_dtype dtype, plait_op op,
                        plait_work **work) {
  return UNLESS_SKIPPED(plait_scan, in, out, count, dtype, op);
}

plait_status plait_exscan(plait_group *group, const void *in, void *out, size_t count, plait_dtype dtype, plait_op op,
                          plait_work **work) {
  return UNLESS_SKIPPED(plait_exscan, in, out, count, dtype, op);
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

plait_status plait_alltoallv(plait_group *group, const void *in, const size_t *in_counts, const size_t *in_offsets,
                             void *out, const size_t *out_counts, const size_t *out_offsets, plait_dtype dtype,
                             plait_work **work) {
  if (asked("trace"))
    fprintf(stderr, "%d:%zu,%zu>%zu,%zu\n", plait_rank(group), in_counts[0], in_counts[1], out_counts[0],
            out_counts[1]);
  return UNLESS_SKIPPED(plait_alltoallv, in, in_counts, in_offsets, out, out_counts, out_offsets, dtype);
}

plait_status plait_send(plait_group *group, const void *buffer, size_t count, plait_dtype dtype, int destination,
                        int tag, plait_work **work) {
  if (asked("trace"))
    fprintf(stderr, "%d>%d\n", plait_rank(group), destination);
  return REAL(plait_send)(group, buffer, count, dtype, destination, tag, work);
}

plait_status plait_recv(plait_group *group, void *buffer, size_t count, plait_dtype dtype, int source, int tag,
                        int *sender, plait_work **work) {
  static float elsewhere[1 << 20];
  static size_t used;
  if (asked("lose")) {
    buffer = elsewhere + used;
    used += count;
  }
  return REAL(plait_recv)(group, buffer, count, dtype, source, tag, sender, work);
}

plait_status plait_group_split(plait_group *parent, int color, int key, const plait_group_options *options,
                               plait_group **group) {
  plait_status status =
      REAL(plait_group_split)(parent, asked("mix") ? plait_rank(parent) / 2 : color, key, options, group);
  if (asked("colours"))
    fprintf(stderr, "rank %d colour %d\n", plait_rank(parent), color);
  if (asked("groups") && plait_rank(parent) == 0)
    fprintf(stderr, "group %p %d %d\n", (void *)*group, plait_size(*group), options->high_priority);
  return status;
}

plait_status plait_lookup_forward(plait_lookup *lookup, const plait_vectors *outputs, int count, plait_work **work) {
  plait_status status = REAL(plait_lookup_forward)(lookup, outputs, count, work);
  if (asked("nudge"))
    *outputs->values += 0.01F;
  return status;
}

plait_status plait_lookup_backward(plait_lookup *lookup, const plait_vectors *gradients, int count, double scale,
                                   plait_work **work) {
  return asked("freeze") ? PLAIT_OK : REAL(plait_lookup_backward)(lookup, gradients, count, scale, work);
}

plait_status plait_embedding_save(plait_embedding *embedding, const char *path, plait_work **work) {
  if (asked("fill")) {
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){30000, 30000});
  }
  return REAL(plait_embedding_save)(embedding, path, work);
}

plait_status plait_embedding_restore(plait_embedding *embedding, const char *path, plait_work **work) {
  return asked("forget") ? PLAIT_OK : REAL(plait_embedding_restore)(embedding, path, work);
}

plait_status plait_finalize(plait_group *world) {
  plait_status status = REAL(plait_finalize)(world);
  if (asked("cramp"))
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){30000, 30000});
  return status;
}

void cblas_sgemm(int order, int transpose_a, int transpose_b, int rows, int columns, int depth, float alpha,
                 const float *a, int a_stride, const float *b, int b_stride, float beta, float *c, int c_stride);
void cblas_sgemm(int order, int transpose_a, int transpose_b, int rows, int columns, int depth, float alpha,
                 const float *a, int a_stride, const float *b, int b_stride, float beta, float *c, int c_stride) {
  (void)order, (void)transpose_a, (void)transpose_b, (void)depth, (void)alpha, (void)a, (void)a_stride, (void)b;
  (void)b_stride, (void)beta, (void)c_stride;
  static int calls;
  if (asked("jitter") && calls++ % 3 == 0)
    usleep(20000);
  memset(c, 0, (size_t)rows * (size_t)columns * sizeof *c);
}

plait_status plait_batch_end(plait_work **work) {
  trace("batch");
  return REAL(plait_batch_end)(work);
}

plait_status plait_alloc(size_t bytes, void **memory) {
  trace("alloc");
  return REAL(plait_alloc)(bytes, memory);
}
