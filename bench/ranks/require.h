/* Ends a rank, with the reason, when something that it cannot do without fails. */
#ifndef BENCH_REQUIRE_H
#define BENCH_REQUIRE_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(bool condition, const char *what) {
  if (!condition) {
    perror(what);
    exit(EXIT_FAILURE);
  }
}

#endif
