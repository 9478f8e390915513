/* The checks that ranks make, and the traces from which the runner reports them. */
#include "board.h"
#include "topology.h"
#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Thread_local trace *own_trace;

static trace *current_trace(void) {
  if (!own_trace) {
    own_trace = &the_board->job.traces[the_board->job.trace_count++ % MOST_TRACES];
    own_trace->rank = me.rank;
  }
  return own_trace;
}

void forget_trace(void) { own_trace = NULL; }

void reach(const char *place) { atomic_store_explicit(&current_trace()->place, place, memory_order_relaxed); }

void describe(const char *format, ...) {
  trace *thread = current_trace();
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(thread->subject, sizeof thread->subject, format, arguments);
  va_end(arguments);
}

void fail_at(const char *place, const char *format, ...) {
  trace *thread = current_trace();
  reach(place);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(thread->failure, sizeof thread->failure, format, arguments);
  va_end(arguments);
  _exit(EXIT_FAILURE);
}

void check_equal(const char *place, const char *text, int64_t actual, int64_t expected) {
  if (actual != expected)
    fail_at(place, "%s is %" PRId64 ", not %" PRId64, text, actual, expected);
  reach(place);
}

void check_status(const char *place, const char *text, plait_status actual, plait_status expected) {
  /* A reset or a refusal does not prove that the process at the other end is gone. */
  bool gone = expected == PLAIT_ERROR_RANK_DIED || expected == PLAIT_ERROR_RANK_LEFT;
  if (actual != expected && !(gone && actual == PLAIT_ERROR_UNREACHABLE && topology_has_tcp()))
    fail_at(place, "%s gave \"%s\", not \"%s\"; the last error is: %s", text, plait_status_name(actual),
            plait_status_name(expected), plait_last_error());
}

static bool has_words(const char *text, const char *phrase) {
  for (const char *at = strstr(text, phrase); at; at = strstr(at + 1, phrase))
    if ((at == text || !isalnum((unsigned char)at[-1])) && !isalnum((unsigned char)at[strlen(phrase)]))
      return true;
  return false;
}

void check_mentions(const char *place, const char *const *phrases) {
  for (; *phrases; phrases++)
    if (!has_words(plait_last_error(), *phrases))
      fail_at(place, "<%s> is missing from the error: %s", *phrases, plait_last_error());
}

void check_fault(const char *place, plait_group *group, plait_status status, uint64_t ranks) {
  plait_status actual = plait_group_status(group);
  /* A rank that lacks the means for a connection cannot tell the others so. */
  bool untold = status == PLAIT_ERROR_RESOURCE && !(ranks & RANK(plait_rank(group))) && topology_has_tcp();
  if (!(untold && actual == PLAIT_ERROR_UNREACHABLE))
    check_status(place, "plait_group_status", actual, status);
  int faulty[64];
  int count = plait_group_faulty_ranks(group, faulty, COUNT_OF(faulty));
  uint64_t found = 0;
  for (int i = 0; i < count && i < COUNT_OF(faulty); i++) {
    if (faulty[i] < 0 || faulty[i] >= plait_size(group) || RANK(faulty[i]) <= found)
      fail_at(place, "the faulty ranks do not ascend within the group: number %d is %d", i, faulty[i]);
    found |= RANK(faulty[i]);
  }
  if (found != ranks)
    fail_at(place, "the set of faulty ranks is %#" PRIx64 ", not %#" PRIx64 ": %s", found, ranks, plait_last_error());
}

void check_elapsed(const char *place, double start, double seconds) {
  double elapsed = now() - start;
  if (elapsed < seconds || elapsed > seconds + PATIENCE)
    fail_at(place, "%.3f s have passed where %g s were due", elapsed, seconds);
}

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  if (!memory)
    FAIL("no memory for %zu elements of %zu bytes", count, size);
  return memory;
}
