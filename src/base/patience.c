/* Polling with a deadline and an interrupter. */
#include "base/patience.h"

#include "base/clock.h"
#include "base/error.h"

patience patience_start(double timeout, interrupter interrupter) {
  double now = clock_now();
  return (patience){timeout, now + timeout, now + INTERRUPT_INTERVAL, interrupter};
}

plait_status patience_poll(patience *patience, struct pollfd *descriptors, int count, double seconds) {
  double now = clock_now();
  if (now >= patience->deadline)
    return error_set(PLAIT_ERROR_TIMEOUT, "timed out after %g s", patience->timeout);
  if (now >= patience->next_ask) {
    patience->next_ask = now + INTERRUPT_INTERVAL;
    if (patience->interrupter.ask && patience->interrupter.ask(patience->interrupter.context))
      return error_set(PLAIT_ERROR_INTERRUPTED, "interrupted");
  }
  for (int i = 0; i < count; i++)
    descriptors[i].revents = 0;
  double wait = earlier(seconds, earlier(patience->deadline, patience->next_ask) - now);
  struct timespec time = {0, (long)(wait * 1e9)};
  ppoll(descriptors, (nfds_t)count, &time, NULL);
  return PLAIT_OK;
}
