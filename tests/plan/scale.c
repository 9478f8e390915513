/* Prints what a small and a large all-reduce cost on up to 16,384 ranks, as the table in docs/algorithms.md. */
#include "count.h"

#include <stdio.h>
#include <stdlib.h>

static const size_t SMALL_BYTES = 8, LARGE_BYTES = (size_t)1 << 30;

static void print_row(topology *topology, const char *layout) {
  const algorithm *small = network_algorithm(topology, COLLECTIVE_ALLREDUCE, SMALL_BYTES);
  costs few = count_costs(small, topology);
  costs many = count_costs(network_algorithm(topology, COLLECTIVE_ALLREDUCE, LARGE_BYTES), topology);
  printf("| %d | %d, %s | %d | %d | %.1f | %.4f | %.4f | %d | %.1f |\n", topology->size, topology->host_count, layout,
         count_rounds(small, topology, 0), few.connections, (double)few.plan_bytes / 1024, many.most_sent,
         least_for_allreduce(topology->host_count), many.connections, (double)many.plan_bytes / 1024);
  free(topology);
}

int main(void) {
  uint64_t seed = 0;
  puts("| Ranks | Hosts | 8 B: rounds | connections | plan, KiB | 1 GiB: a host sends, GiB | 2(H−1)/H | connections | "
       "plan, KiB |\n|---|---|---|---|---|---|---|---|---|");
  print_row(hosts_in_blocks(2, 1), "even");
  print_row(hosts_at_random(7, 3, 1, &seed), "uneven");
  print_row(hosts_in_blocks(64, 8), "even");
  print_row(hosts_in_blocks(1024, 8), "even");
  print_row(hosts_in_blocks(1032, 8), "even");
  print_row(hosts_in_blocks(16384, 64), "even");
  print_row(hosts_at_random(16384, 1025, 4, &seed), "uneven");
  print_row(hosts_in_blocks(16384, 8), "even");
  print_row(hosts_in_blocks(16384, 1), "even");
  return 0;
}
