/* How long experiments run, and how the ranks' tallies combine. */
#include "bench/measure.h"

#include "bench/collective.h"

#include <stdlib.h>
#include <sys/param.h>

enum { MOST_SAMPLES = 1 << 22 };

/* An adaptive run goes on until it has reached both this time and this number of iterations. */
typedef struct goal {
  double seconds;
  size_t iterations;
} goal;

static const goal warmup_goal = {0.004, 1}, timing_goal = {0.03, 4};

const char *statistic_name(int statistic) {
  static const char *const names[] = {
      [TIME_OF_RANK_0] = "rank 0", [TIME_MEAN] = "mean", [TIME_MINIMUM] = "minimum", [TIME_MAXIMUM] = "maximum"};
  return names[statistic];
}

void tally_add(tally *self, double seconds) {
  self->seconds += seconds;
  self->iterations++;
  if (self->sample_count == MOST_SAMPLES)
    return;
  self->samples = grow(self->samples, self->sample_count, sizeof *self->samples);
  self->samples[self->sample_count++] = self->idle ? 0 : seconds;
}

/* Rank 0 decides, since all must make the same calls. */
static bool has_reached(plait_group *world, goal goal, double start, size_t iterations) {
  bool reached = iterations >= goal.iterations && now() - start >= goal.seconds;
  require(plait_broadcast(world, &reached, 1, PLAIT_BOOL, 0, NULL));
  return reached;
}

static void repeat(const experiment *experiment, int iterations, goal goal, tally *tallies) {
  size_t done = 0;
  double start = now();
  do {
    size_t more = iterations == ADAPTIVE ? MAX(done, goal.iterations) : (size_t)iterations;
    experiment->run(experiment->context, more, tallies);
    done += more;
  } while (iterations == ADAPTIVE && !has_reached(experiment->world, goal, start, done));
}

/* Gathered and not reduced, so that a faulty reduction cannot hide its own errors. */
static void *gather(plait_group *world, const void *own, size_t bytes) {
  void *all = allocate((size_t)plait_size(world), bytes);
  require(plait_allgather(world, own, all, bytes, PLAIT_U8, NULL));
  return all;
}

size_t total_wrong(plait_group *world, size_t own) {
  size_t *all = gather(world, &own, sizeof own), total = 0;
  for (int rank = 0; rank < plait_size(world); rank++)
    total += all[rank];
  free(all);
  return total;
}

static percentiles slowest_in_each_iteration(plait_group *world, tally *own, size_t skipped) {
  bool is_root = plait_rank(world) == 0;
  require(plait_reduce(world, own->samples, is_root ? own->samples : NULL, own->sample_count, PLAIT_F64, PLAIT_MAX, 0,
                       NULL));
  return is_root && own->sample_count > skipped ? percentiles_of(own->samples + skipped, own->sample_count - skipped)
                                                : (percentiles){0};
}

static measurement combine_ranks(const experiment *experiment, tally *own) {
  plait_group *world = experiment->world;
  double own_mean = own->idle ? -1 : own->seconds / (double)own->iterations, sum = 0;
  double *means = gather(world, &own_mean, sizeof own_mean);
  size_t active = 0;
  for (int rank = 0; rank < plait_size(world); rank++)
    if (means[rank] >= 0)
      sum += means[active++] = means[rank];
  double first = means[0];
  percentiles over_ranks = percentiles_of(means, active), interpolated = percentiles_interpolated(means, active);
  free(means);
  const double seconds[] = {[TIME_OF_RANK_0] = first,
                            [TIME_MEAN] = sum / (double)MAX(active, 1),
                            [TIME_MINIMUM] = over_ranks.min,
                            [TIME_MAXIMUM] = over_ranks.max};
  measurement result = {.seconds = seconds[experiment->statistic],
                        .iterations = own->iterations,
                        .over_ranks = over_ranks,
                        .interpolated = interpolated};
  result.wrong = total_wrong(world, own->wrong);
  result.over_iterations = slowest_in_each_iteration(world, own, experiment->skipped);
  return result;
}

void measure(const experiment *experiment, const request *request, measurement *results) {
  tally *tallies = allocate(experiment->tally_count, sizeof *tallies);
  repeat(experiment, request->warmups, warmup_goal, tallies);
  for (size_t i = 0; i < experiment->tally_count; i++)
    tallies[i] = (tally){.wrong = tallies[i].wrong, .samples = tallies[i].samples};
  goal goal = {timing_goal.seconds, MAX(timing_goal.iterations, experiment->least_iterations) + experiment->skipped};
  repeat(experiment, request->iterations, goal, tallies);
  for (size_t i = 0; i < experiment->tally_count; i++) {
    results[i] = combine_ranks(experiment, &tallies[i]);
    free(tallies[i].samples);
  }
  free(tallies);
}

json_t *measurement_json(const measurement *self) {
  return built(json_pack("{s:f, s:I, s:o, s:o}", "time_us", self->seconds * 1e6, "iterations",
                         (json_int_t)self->iterations, "over_iterations", percentiles_json(self->over_iterations),
                         "over_ranks", percentiles_json(self->over_ranks)));
}

double bandwidth(size_t bytes, double seconds) { return seconds > 0 ? (double)bytes / seconds / 1e9 : 0; }
