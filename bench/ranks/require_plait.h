/* Ends a rank, with plait's reason, when a call fails. */
#ifndef BENCH_REQUIRE_PLAIT_H
#define BENCH_REQUIRE_PLAIT_H

#include <plait.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require_ok(plait_status status) {
  if (status != PLAIT_OK) {
    fprintf(stderr, "%s\n", plait_last_error());
    exit(EXIT_FAILURE);
  }
}

#endif
