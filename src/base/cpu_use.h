/* How much this process's threads have run, and how long they have waited for a CPU. */
#ifndef PLAIT_BASE_CPU_USE_H
#define PLAIT_BASE_CPU_USE_H

#include <stdint.h>

typedef struct cpu_use {
  double ran, queued; /* seconds, added up over the threads that exist now; 0 if the kernel does not tell */
  int32_t threads;
  int32_t cpus;      /* on which the main thread may run */
  uint64_t cpu_hash; /* of that set of CPUs */
} cpu_use;

cpu_use cpu_use_read(void);

#endif
