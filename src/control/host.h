/* Where a rank runs: what others need to know to share memory with it, to share CPUs with it, and to name it. */
#ifndef PLAIT_CONTROL_HOST_H
#define PLAIT_CONTROL_HOST_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct whereabouts {
  char host_name[68];
  int32_t pid;
  uint64_t machine; /* equal for ranks that can reach one another's Unix sockets: same boot, same network namespace */
  double cpu_quota; /* in CPUs; INFINITY for none */
  cpu_set_t cpus;
} whereabouts;

void whereabouts_find(whereabouts *own);

/* Whether these ranks of one host outnumber the CPUs that they may use. */
bool whereabouts_crowded(const whereabouts *ranks, int count);

#endif
