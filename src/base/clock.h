/* Time, as seconds on the monotonic clock. INFINITY is a deadline that never comes. */
#ifndef PLAIT_BASE_CLOCK_H
#define PLAIT_BASE_CLOCK_H

#include <math.h>
#include <pthread.h>
#include <time.h>

static inline double clock_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static inline double earlier(double a, double b) { return a < b ? a : b; }

/* For poll and epoll: rounded up, and at most a day. */
static inline int clock_milliseconds_until(double deadline) {
  double left = earlier(deadline - clock_now(), 86400);
  return left > 0 ? (int)(left * 1e3) + 1 : 0;
}

/* Makes a condition for clock_wait. */
static inline void clock_condition_init(pthread_cond_t *condition) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(condition, &attributes);
  pthread_condattr_destroy(&attributes);
}

/* May return early, as any wait on a condition may. */
static inline void clock_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, double deadline) {
  double until = earlier(deadline, clock_now() + 86400);
  struct timespec time = {(time_t)until, (long)((until - floor(until)) * 1e9)};
  pthread_cond_timedwait(condition, mutex, &time);
}

#endif
