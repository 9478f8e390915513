/* What plait holds in the process: descriptors and threads, and what fork does to them. */
#ifndef PLAIT_BASE_PROCESS_H
#define PLAIT_BASE_PROCESS_H

#include <plait/status.h>
#include <pthread.h>

/* Peers learn of this rank's death when its sockets close, so no child of fork may keep a copy. Make such a descriptor
 * as descriptor_keep((descriptor_prepare(), socket(...))), which holds forks off in between; the call must not block.
 * A negative result passes through with its errno. */
void descriptor_prepare(void);
int descriptor_keep(int descriptor);
#define descriptor_open(call) descriptor_keep((descriptor_prepare(), (call)))

/* Closes what descriptor_open gave, unless it is negative, and sets it to -1. */
void descriptor_close(int *descriptor);

/* Grows in the child at each fork, so that an object can tell that it was inherited. */
extern unsigned process_generation;
void process_watch_forks(void);

/* Starts a thread with all signals blocked, so that they reach the program's own threads. */
plait_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

static inline void cpu_relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

#endif
