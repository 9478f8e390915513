/* The algorithms by name. */
#include "algorithm/algorithm.h"

#define DESCRIBE(collective, name, generator, fit)                                                                     \
  [ALGORITHM_##collective##_##name] = {COLLECTIVE_##collective, FITS_##fit, #name, generator},
const algorithm algorithms[ALGORITHM_COUNT] = {ALGORITHMS(DESCRIBE)};
