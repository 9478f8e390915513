/* Sums a vector over all ranks.
 *
 *   cc allreduce.c $(pkg-config --cflags --libs plait) -o allreduce
 *   plait run -n 4 ./allreduce */
#include <plait.h>
#include <stdio.h>
#include <stdlib.h>

static void check(plait_status status) {
  if (status != PLAIT_OK) {
    fprintf(stderr, "allreduce: %s\n", plait_last_error());
    exit(EXIT_FAILURE);
  }
}

int main(void) {
  plait_group *world;
  check(plait_init(NULL, &world));
  int rank = plait_rank(world);

  /* The same buffer goes in and comes out. With NULL for the last argument, the call returns when it is done. */
  float values[3] = {1, rank, rank * rank};
  check(plait_allreduce(world, values, values, 3, PLAIT_F32, PLAIT_SUM, NULL));
  printf("rank %d of %d: %g %g %g\n", rank, plait_size(world), values[0], values[1], values[2]);

  check(plait_finalize(world));
  return EXIT_SUCCESS;
}
