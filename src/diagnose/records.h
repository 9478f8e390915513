/* Status records: what ranks say about their calls and about one another, in the form in which it is sent.
 *
 * A rank's status is a RECORD_REPORTER and the records that follow it. In this folder a "rank" is an index into the
 * job's peers, and a "member" is a rank within a group. */
#ifndef PLAIT_DIAGNOSE_RECORDS_H
#define PLAIT_DIAGNOSE_RECORDS_H

#include "base/buffer.h"
#include "base/cpu_use.h"
#include "diagnose/wait_tally.h"
#include "group/history.h"

#include <plait/counters.h>
#include <stdint.h>

typedef enum record_kind {
  RECORD_REPORTER, /* the records that follow are the status of rank */
  RECORD_STATE,    /* rank is in the plait_rank_state that flags holds */
  RECORD_LABEL,    /* its text is the host and pid of rank */
  RECORD_MEMBER,
  RECORD_WAIT,
  RECORD_DEPENDENCY,
  RECORD_COUNTERS_START, /* the counters of rank follow */
  RECORD_COUNTERS,
  RECORD_WAITING,
  RECORD_REASON,
  RECORD_KIND_COUNT
} record_kind;

/* Each kind's structure begins with this header. After the structure come its texts, and then padding to 8 bytes. */
typedef struct status_record {
  _Alignas(8) uint16_t length;
  uint8_t kind, flags;
  int32_t rank;
} status_record;

/* A flag of RECORD_REPORTER. The status is from an earlier gather, so only the rank's progress in it still holds. */
enum { REPORTER_STALE = 1 };

enum { MEMBER_LEFT = 1, MEMBER_IN_TOUCH = 2 /* the reporter would have been told if it had left */ };

/* Says that head.rank is a member of a group, and how far it has come there. Its two texts are the group's name and the
 * cause of its failure. They are empty unless the reporter is describing itself. */
typedef struct member_record {
  status_record head;
  uint64_t group;
  int32_t member, size;
  member_progress progress;
} member_record;

/* WAIT_BLOCKS: a thread is waiting for the call. WAIT_QUEUED: the call is behind other work on its stream. */
enum { WAIT_BLOCKS = 1, WAIT_QUEUED = 2, ANY_MEMBER = -1 };

/* An unfinished call of the reporter, which is head.rank. Its two texts are the call's label and its description. */
typedef struct wait_record {
  status_record head;
  uint64_t group, number;
  int32_t kind;       /* an operation_kind */
  int32_t other, tag; /* of a message; other is a member or ANY_MEMBER */
  float age;
} wait_record;

/* One of the reporter's calls is queued behind another on a stream. Both are indices among its wait records. */
typedef struct dependency_record {
  status_record head;
  uint32_t dependent, blocker;
} dependency_record;

/* What head.rank has done in one group, as group_count gives it. */
typedef struct counters_record {
  status_record head;
  uint64_t group;
  int32_t member, unused;
  plait_counters counters[TRANSPORT_COUNT + 1];
} counters_record;

/* How long head.rank has waited for peers, and its threads for CPUs since the job started. */
typedef struct waiting_record {
  status_record head;
  int32_t host, unused;
  plait_waiting periods[PERIODS];
  cpu_use cpu;
} waiting_record;

/* A part of head.rank's waiting in one period. */
typedef struct reason_record {
  status_record head;
  int32_t period;
  wait_reason reason;
  double seconds;
} reason_record;

/* Appends a record, and as many of the two texts as its kind has. */
void record_add(byte_buffer *records, const status_record *head, const char *first, const char *second);

/* Whether the bytes, which must be aligned to 8, are whole records about a job of that size. Everything else in this
 * folder relies on this check. */
bool records_are_valid(const void *bytes, size_t length, int job_size);

const char *record_text(const status_record *record, int index);

#define records_each(each, bytes, total)                                                                               \
  for (const status_record *(each) = (const void *)(bytes);                                                            \
       (size_t)((const char *)(each) - (const char *)(bytes)) < (total);                                               \
       (each) = (const void *)((const char *)(each) + (each)->length))

#endif
