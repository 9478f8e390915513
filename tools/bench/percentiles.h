/* The spread of a set of times. */
#ifndef PLAIT_TOOLS_PERCENTILES_H
#define PLAIT_TOOLS_PERCENTILES_H

#include "cli/json.h"

/* In seconds. */
typedef struct percentiles {
  size_t count;
  double min, p50, p75, p95, p99, max;
  double variation; /* the standard deviation over the mean */
} percentiles;

/* By nearest rank: each is one of the times. Sorts them. */
percentiles percentiles_of(double *seconds, size_t count);

/* As NumPy takes them, and so PARAM: between the two nearest of the sorted times. */
percentiles percentiles_interpolated(const double *sorted, size_t count);

/* An object of µs, or null for no times. */
json_t *percentiles_json(percentiles self);

#endif
