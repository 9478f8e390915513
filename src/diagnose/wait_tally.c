/* A full tally replaces its lightest entry, whose weight the new one inherits (the Space-Saving algorithm). So a reason
 * that first appears late in a job still gets a place, and keeps it if it recurs. */
#include "diagnose/wait_tally.h"

#include <math.h>
#include <string.h>

#define STRETCH_SECONDS 5.0

bool wait_reason_is_valid(wait_reason reason, int job_size) {
  switch (reason.cause) {
  case PLAIT_WAIT_OTHER:
    return reason.rank == -1 && reason.other_rank == -1;
  case PLAIT_WAIT_LATE:
    return reason.rank >= 0 && reason.rank < job_size && reason.other_rank == -1;
  case PLAIT_WAIT_LINK:
    return reason.rank >= 0 && reason.rank < reason.other_rank && reason.other_rank < job_size;
  default:
    return false;
  }
}

static tally_entry *entry_for(wait_tally *self, wait_reason reason) {
  tally_entry *lightest = self->entries;
  for (tally_entry *each = self->entries; each < self->entries + self->count; each++) {
    if (memcmp(&each->reason, &reason, sizeof reason) == 0)
      return each;
    lightest = each->weight < lightest->weight ? each : lightest;
  }
  tally_entry *entry = self->count < TALLY_ENTRIES ? &self->entries[self->count++] : lightest;
  *entry = (tally_entry){reason, 0, entry->weight};
  return entry;
}

static void add_to_entry(wait_tally *self, wait_reason reason, double seconds) {
  tally_entry *entry = entry_for(self, reason);
  entry->seconds += seconds;
  entry->weight += seconds;
}

static void move_on(wait_history *self, double now) {
  double stretches = floor((now - self->current.since) / STRETCH_SECONDS);
  if (stretches < 1)
    return;
  double since = self->current.since + stretches * STRETCH_SECONDS;
  self->previous = stretches == 1 ? self->current : (wait_tally){.since = since - STRETCH_SECONDS};
  self->current = (wait_tally){.since = since};
}

void wait_history_init(wait_history *self, double now) {
  self->whole = self->previous = self->current = (wait_tally){.since = now};
}

void wait_history_add(wait_history *self, wait_reason reason, double seconds, double until) {
  move_on(self, until);
  self->whole.seconds += seconds;
  self->current.seconds += seconds;
  add_to_entry(&self->whole, reason, seconds);
  add_to_entry(&self->current, reason, seconds);
}

wait_tally wait_history_read(wait_history *self, plait_period period, double now) {
  if (period == PLAIT_PERIOD_WHOLE)
    return self->whole;
  move_on(self, now);
  wait_tally both = self->previous;
  both.seconds += self->current.seconds;
  for (int i = 0; i < self->current.count; i++)
    add_to_entry(&both, self->current.entries[i].reason, self->current.entries[i].seconds);
  return both;
}
