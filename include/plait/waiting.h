/* Where a job's time goes: how long each rank has waited, for whom, and which ranks, links or CPUs slow the job down.
 * Ranks always measure this, and plait_inquire collects it.
 *
 * Only the library allocates these structures, and later versions may add fields at their ends. */
#ifndef PLAIT_WAITING_H
#define PLAIT_WAITING_H

#include <plait/inquiry.h>

typedef enum plait_period PLAIT_GROWING {
  PLAIT_PERIOD_RECENT = 0, /* the last 5 to 10 seconds */
  PLAIT_PERIOD_WHOLE = 1,  /* since the job started */
} plait_period;

/* A rank waits while a thread, a stream or a callback needs one of its calls, and that call needs a peer. A call's
 * first few tens of microseconds are left out. */
typedef struct plait_waiting {
  double period_seconds, wait_seconds;
} plait_waiting;

/* X(constant, value, name) */
#define PLAIT_WAIT_CAUSES(X)                                                                                           \
  X(PLAIT_WAIT_OTHER, 0, "other") /* nobody: copying within a host, or a receive from any rank */                      \
  X(PLAIT_WAIT_LATE, 1, "late")   /* a rank that had not made its call yet, or did not get to run */                   \
  X(PLAIT_WAIT_LINK, 2, "link")   /* data that was on its way over the network */

typedef enum plait_wait_cause PLAIT_GROWING {
#define PLAIT_ENUMERATE(constant, value, name) constant = (value),
  PLAIT_WAIT_CAUSES(PLAIT_ENUMERATE)
#undef PLAIT_ENUMERATE
} plait_wait_cause;

/* A part of a rank's waiting time, and what it was waiting for in the end: if its peer was itself waiting, this is what
 * that peer waited for. The parts are estimated from samples. */
typedef struct plait_wait_reason {
  plait_wait_cause cause;
  int rank, other_rank; /* the late rank and -1; the two ends of a link, the lower first; or both -1 */
  double seconds;
} plait_wait_reason;

/* X(constant, value, name) */
#define PLAIT_SLOWDOWN_KINDS(X)                                                                                        \
  X(PLAIT_SLOW_RANK, 0, "rank") /* one rank, which others wait for more than it waits itself */                        \
  X(PLAIT_SLOW_LINK, 1, "link") /* the ranks of the one or two hosts whose links stand out; none if no host does */    \
  X(PLAIT_SLOW_CPUS, 2, "cpus") /* ranks whose threads wait for their CPUs; only for PLAIT_PERIOD_WHOLE */

typedef enum plait_slowdown_kind PLAIT_GROWING {
#define PLAIT_ENUMERATE(constant, value, name) constant = (value),
  PLAIT_SLOWDOWN_KINDS(PLAIT_ENUMERATE)
#undef PLAIT_ENUMERATE
} plait_slowdown_kind;

typedef struct plait_slowdown {
  plait_slowdown_kind kind;
  int rank_count;
  const int *ranks;
  double share; /* of their time that it costs the ranks or threads that it affects, from 0 to 1 */
  const char *text;
} plait_slowdown;

/* NULL for a rank that has not answered. */
PLAIT_API const plait_waiting *plait_inquiry_waiting(const plait_inquiry *inquiry, plait_period period, int rank);

/* Each gives the report for index 0, 1 and so on, and NULL after the last. The longest reasons come first. */
PLAIT_API const plait_wait_reason *plait_inquiry_wait_reason(const plait_inquiry *inquiry, plait_period period,
                                                             int rank, int index);
PLAIT_API const plait_slowdown *plait_inquiry_slowdown(const plait_inquiry *inquiry, plait_period period, int index);

#endif
