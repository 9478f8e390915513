/* Sorts times and picks among them. */
#include "bench/percentiles.h"

#include <math.h>
#include <stdlib.h>

static int compare(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static double nearest_rank(const double *sorted, size_t count, size_t percent) {
  return sorted[(count * percent + 99) / 100 - 1];
}

static double between_nearest(const double *sorted, size_t count, size_t percent) {
  size_t place = (count - 1) * percent;
  const double *below = &sorted[place / 100];
  return place % 100 ? *below + (below[1] - *below) * (double)(place % 100) / 100 : *below;
}

static double variation_of(const double *seconds, size_t count) {
  double mean = 0, variance = 0;
  for (size_t i = 0; i < count; i++)
    mean += seconds[i] / (double)count;
  for (size_t i = 0; i < count; i++)
    variance += (seconds[i] - mean) * (seconds[i] - mean) / (double)count;
  return mean > 0 ? sqrt(variance) / mean : 0;
}

static percentiles pick(const double *sorted, size_t count, double (*at)(const double *, size_t, size_t)) {
  if (!count)
    return (percentiles){0};
  return (percentiles){.count = count,
                       .min = sorted[0],
                       .p50 = at(sorted, count, 50),
                       .p75 = at(sorted, count, 75),
                       .p95 = at(sorted, count, 95),
                       .p99 = at(sorted, count, 99),
                       .max = sorted[count - 1],
                       .variation = variation_of(sorted, count)};
}

percentiles percentiles_of(double *seconds, size_t count) {
  if (count)
    qsort(seconds, count, sizeof *seconds, compare);
  return pick(seconds, count, nearest_rank);
}

percentiles percentiles_interpolated(const double *sorted, size_t count) {
  return pick(sorted, count, between_nearest);
}

json_t *percentiles_json(percentiles self) {
  if (!self.count)
    return json_null();
  return built(json_pack("{s:f, s:f, s:f, s:f, s:f, s:f}", "min", self.min * 1e6, "p50", self.p50 * 1e6, "p75",
                         self.p75 * 1e6, "p95", self.p95 * 1e6, "p99", self.p99 * 1e6, "max", self.max * 1e6));
}
