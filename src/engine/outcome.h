/* A word that goes once from pending to a status, and on which threads can sleep. */
#ifndef PLAIT_ENGINE_OUTCOME_H
#define PLAIT_ENGINE_OUTCOME_H

#include "base/clock.h"

#include <limits.h>
#include <linux/futex.h>
#include <plait/status.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct outcome {
  _Atomic int word;
} outcome;

enum { OUTCOME_SLEPT_ON = -1 }; /* pending, and someone must be woken */

static inline void outcome_init(outcome *outcome) { atomic_init(&outcome->word, PLAIT_PENDING); }

static inline plait_status outcome_get(outcome *outcome) {
  int word = atomic_load_explicit(&outcome->word, memory_order_acquire);
  return word == OUTCOME_SLEPT_ON ? PLAIT_PENDING : (plait_status)word;
}

static inline bool outcome_known(outcome *outcome) { return outcome_get(outcome) != PLAIT_PENDING; }

/* The waiter may free the word at once. Waking a stale address is harmless: futex users expect spurious wakes. */
static inline void outcome_set(outcome *outcome, plait_status status) {
  if (atomic_exchange_explicit(&outcome->word, (int)status, memory_order_release) == OUTCOME_SLEPT_ON)
    syscall(SYS_futex, &outcome->word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

/* May return early. */
static inline void outcome_sleep(outcome *outcome, double deadline) {
  int word = PLAIT_PENDING;
  if (!atomic_compare_exchange_strong(&outcome->word, &word, OUTCOME_SLEPT_ON) && word != OUTCOME_SLEPT_ON)
    return;
  struct timespec time = clock_timespec(deadline);
  syscall(SYS_futex, &outcome->word, FUTEX_WAIT_BITSET_PRIVATE, OUTCOME_SLEPT_ON, &time, NULL, FUTEX_BITSET_MATCH_ANY);
}

#endif
