/* Repeats an experiment on all ranks, and sums its times up over iterations and over ranks. */
#ifndef PLAIT_TOOLS_MEASURE_H
#define PLAIT_TOOLS_MEASURE_H

#include "bench/percentiles.h"
#include "bench/request.h"

#include <plait.h>

/* Whose time is reported, numbered as in nccl-tests. */
enum { TIME_OF_RANK_0, TIME_MEAN, TIME_MINIMUM, TIME_MAXIMUM };
const char *statistic_name(int statistic);

/* One rank's readings of one time. All ranks add equally many. */
typedef struct tally {
  double seconds;
  size_t iterations, wrong;
  bool idle; /* this rank's times do not count */
  double *samples;
  size_t sample_count;
} tally;

/* One iteration's time. What is added to the fields directly has no percentiles over iterations. */
void tally_add(tally *self, double seconds);

typedef struct experiment {
  plait_group *world;
  /* Runs so many iterations, and adds to each of the tallies. */
  void (*run)(void *context, size_t iterations, tally *tallies);
  void *context;
  size_t tally_count;
  int statistic;
  size_t least_iterations; /* if the number of iterations is adaptive; 0 for the default */
  size_t skipped;          /* the first timed iterations that the percentiles leave out */
} experiment;

typedef struct measurement {
  double seconds; /* the mean over iterations, and the statistic over ranks */
  size_t iterations;
  size_t wrong;                /* elements, over all ranks and all checked calls */
  percentiles over_ranks;      /* of their means */
  percentiles interpolated;    /* the same, as PARAM takes them */
  percentiles over_iterations; /* of the slowest rank in each; only rank 0 has them */
} measurement;

/* Warms up and measures as the request says, and gives one result for each tally. All ranks call this. */
void measure(const experiment *experiment, const request *request, measurement *results);

/* The sum over all ranks. */
size_t total_wrong(plait_group *world, size_t own);

/* An object of the time, the iterations and the percentiles. */
json_t *measurement_json(const measurement *self);

/* In GB/s. */
double bandwidth(size_t bytes, double seconds);

#endif
