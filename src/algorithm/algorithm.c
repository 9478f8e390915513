/* The algorithms by name. */
#include "algorithm/algorithm.h"

#define DESCRIBE(collective, name, generator)                                                                          \
  [ALGORITHM_##collective##_##name] = {COLLECTIVE_##collective, #name, generator},
const algorithm algorithms[ALGORITHM_COUNT] = {ALGORITHMS(DESCRIBE)};
