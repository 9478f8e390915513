/* A rank's status: how far it has come in each group, which calls it has not finished, which of those block a thread or
 * one another, and what it knows of peers that may be unable to answer for themselves. */
#ifndef PLAIT_DIAGNOSE_RANK_STATUS_H
#define PLAIT_DIAGNOSE_RANK_STATUS_H

#include "diagnose/diagnostics.h"
#include "diagnose/records.h"
#include "group/operation.h"

/* Appends the status that this rank sends to others. Its size is bounded. */
void rank_status_write(diagnostics *context, byte_buffer *records, double now);

/* Appends a fuller status, for a diagnosis on this rank. It also has all that this rank knows of the ranks that have
 * not answered after `since`, and of the members of its groups.
 *
 * timed_out is the call to be explained, and then only the members of groups with an expired call are included. It is
 * NULL for an inquiry. The ages of the calls are those that they had at the time aged_at. */
void rank_status_write_full(diagnostics *context, byte_buffer *records, const operation *timed_out, double since,
                            double aged_at, double now);

/* Appends a RECORD_COUNTERS_START, the counters of each of this rank's groups, and its waiting times. */
void rank_status_write_counters(diagnostics *context, byte_buffer *records);

#endif
