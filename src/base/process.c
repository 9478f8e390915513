/* Starts threads, and keeps plait's descriptors out of forked children. */
#include "base/process.h"

#include "base/error.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

unsigned process_generation;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool *kept; /* by descriptor */
static int kept_capacity;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

static void disown_in_child(void) {
  process_generation++;
  for (int descriptor = 0; descriptor < kept_capacity; descriptor++)
    if (kept[descriptor]) {
      close(descriptor);
      kept[descriptor] = false;
    }
  unlock();
}

static void register_handlers(void) { pthread_atfork(lock, unlock, disown_in_child); }

void process_watch_forks(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, register_handlers);
}

void descriptor_prepare(void) {
  process_watch_forks();
  lock();
}

int descriptor_keep(int descriptor) {
  if (descriptor >= kept_capacity) {
    int capacity = 2 * descriptor + 64;
    bool *larger = realloc(kept, (size_t)capacity);
    if (larger) {
      memset(larger + kept_capacity, 0, (size_t)(capacity - kept_capacity));
      kept = larger;
      kept_capacity = capacity;
    } else {
      close(descriptor);
      descriptor = -1;
      errno = ENOMEM;
    }
  }
  if (descriptor >= 0)
    kept[descriptor] = true;
  unlock();
  return descriptor;
}

void descriptor_close(int *descriptor) {
  if (*descriptor < 0)
    return;
  lock();
  kept[*descriptor] = false;
  close(*descriptor);
  unlock();
  *descriptor = -1;
}

plait_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int failure = pthread_create(thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (failure) {
    errno = failure;
    return error_from_errno("start a thread");
  }
  pthread_setname_np(*thread, name);
  return PLAIT_OK;
}
