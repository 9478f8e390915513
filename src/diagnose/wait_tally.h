/* Adds up a rank's waiting time by reason, in a fixed amount of memory. */
#ifndef PLAIT_DIAGNOSE_WAIT_TALLY_H
#define PLAIT_DIAGNOSE_WAIT_TALLY_H

#include <plait/waiting.h>

enum { PERIODS = PLAIT_PERIOD_WHOLE + 1, TALLY_ENTRIES = 32 };

/* As in plait_wait_reason, and in the form in which it is sent. */
typedef struct wait_reason {
  int32_t cause, rank, other_rank;
} wait_reason;

#define REASON_OTHER ((wait_reason){PLAIT_WAIT_OTHER, -1, -1})

bool wait_reason_is_valid(wait_reason reason, int job_size);

typedef struct tally_entry {
  wait_reason reason;
  double seconds;
  double weight; /* its seconds, and the weight of the entry that it has replaced */
} tally_entry;

/* Only the reasons with the most time are kept, so their seconds may add up to less than all. */
typedef struct wait_tally {
  double since, seconds;
  int count;
  tally_entry entries[TALLY_ENTRIES];
} wait_tally;

/* The recent period is the current stretch of five seconds and the one before it. */
typedef struct wait_history {
  wait_tally whole, previous, current;
} wait_history;

void wait_history_init(wait_history *self, double now);
/* For a wait that lasted until that time. */
void wait_history_add(wait_history *self, wait_reason reason, double seconds, double until);
wait_tally wait_history_read(wait_history *self, plait_period period, double now);

#endif
