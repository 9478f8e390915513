/* Builds the plans of all ranks and takes them through the checker's passes. */
#include "check.h"

#include "check_job.h"

#include <stdarg.h>
#include <stdlib.h>

static void *required(void *memory) {
  if (!memory) {
    fputs("the plan checker ran out of memory\n", stderr);
    exit(EXIT_FAILURE);
  }
  return memory;
}

void *allocate(size_t count, size_t item_bytes) { return required(calloc(count ? count : 1, item_bytes)); }

bool fault(const job *job, position at, const char *format, ...) {
  fprintf(job->report, "%s of %d ranks, root %d: rank %d ", collectives[job->collective].name, job->size, job->root,
          at.rank);
  va_list arguments;
  va_start(arguments, format);
  vfprintf(job->report, format, arguments);
  va_end(arguments);
  fputc('\n', job->report);
  if (at.step != NO_STEP)
    print_step(job->report, job->plans[at.rank], at.step);
  return false;
}

static shape shape_of(const job *job, place side) {
  return side == PLACE_INPUT ? collectives[job->collective].input : collectives[job->collective].output;
}

int block_count(const job *job, int rank, place side) {
  if (rank != job->root && collectives[job->collective].rooted == (side == PLACE_INPUT ? ROOTED_INPUT : ROOTED_OUTPUT))
    return 0;
  const int counts[] = {
      [SHAPE_WHOLE] = job->plans[rank]->slices, [SHAPE_OWN_BLOCK] = 1, [SHAPE_BLOCK_PER_RANK] = job->size};
  return counts[shape_of(job, side)];
}

int64_t block_length(const job *job, int rank, operand block) {
  if (job->collective == COLLECTIVE_ALLTOALL)
    return block.place == PLACE_INPUT ? (int64_t)rank * job->size + block.index
                                      : (int64_t)block.index * job->size + rank;
  return shape_of(job, block.place) == SHAPE_OWN_BLOCK ? rank : block.index;
}

bool check_plans(collective collective, plan_generator *generate, int size, int root, FILE *report) {
  job job = {collective, size, root, allocate(size, sizeof(plan *)), report};
  for (int rank = 0; rank < size; rank++)
    job.plans[rank] = required(plan_create(generate, (plan_role){rank, size, root}));
  bool right = check_form(&job) && check_run(&job);
  for (int rank = 0; rank < size; rank++)
    plan_destroy(job.plans[rank]);
  free(job.plans);
  return right;
}
