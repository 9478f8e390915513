/* Writes status records, and checks those that come from other processes. */
#include "diagnose/records.h"

#include "group/operation.h"

#include <math.h>
#include <plait/inquiry.h>

#define OLDEST_SECONDS 1e10 /* three centuries */

static const struct {
  size_t bytes;
  int texts;
} forms[RECORD_KIND_COUNT] = {
    [RECORD_REPORTER] = {sizeof(status_record), 0},
    [RECORD_STATE] = {sizeof(status_record), 0},
    [RECORD_LABEL] = {sizeof(status_record), 1},
    [RECORD_MEMBER] = {sizeof(member_record), 2},
    [RECORD_WAIT] = {sizeof(wait_record), 2},
    [RECORD_DEPENDENCY] = {sizeof(dependency_record), 0},
    [RECORD_COUNTERS_START] = {sizeof(status_record), 0},
    [RECORD_COUNTERS] = {sizeof(counters_record), 0},
    [RECORD_WAITING] = {sizeof(waiting_record), 0},
    [RECORD_REASON] = {sizeof(reason_record), 0},
};

void record_add(byte_buffer *records, const status_record *head, const char *first, const char *second) {
  size_t start = records->length;
  ASSERT(records->failed || start % sizeof(status_record) == 0);
  buffer_add(records, head, forms[head->kind].bytes);
  for (int i = 0; i < forms[head->kind].texts; i++) {
    const char *words = i ? second : first;
    buffer_add(records, words, strnlen(words, ERROR_BYTES));
    buffer_add(records, NULL, 1);
  }
  if (buffer_add(records, NULL, -records->length % sizeof(status_record)))
    ((status_record *)(void *)((char *)records->bytes + start))->length = (uint16_t)(records->length - start);
}

const char *record_text(const status_record *record, int index) {
  const char *first = (const char *)record + forms[record->kind].bytes;
  return index ? first + strlen(first) + 1 : first;
}

static bool is_whole(const status_record *head, size_t room) {
  if (room < sizeof *head || head->kind >= RECORD_KIND_COUNT || head->length > room || head->length % sizeof *head ||
      head->length < forms[head->kind].bytes)
    return false;
  int terminators = 0;
  for (size_t at = forms[head->kind].bytes; at < head->length; at++)
    terminators += ((const char *)head)[at] == '\0';
  return terminators >= forms[head->kind].texts;
}

static bool counters_make_sense(const counters_record *record) {
  for (const plait_counters *each = record->counters; each <= record->counters + TRANSPORT_COUNT; each++)
    if (each->struct_size != sizeof *each || !isfinite(each->wait_seconds))
      return false;
  return record->member >= 0;
}

static bool is_duration(double seconds) { return seconds >= 0 && seconds <= OLDEST_SECONDS; }

static bool waiting_makes_sense(const waiting_record *record, int job_size) {
  for (const plait_waiting *each = record->periods; each < record->periods + PERIODS; each++)
    if (!is_duration(each->period_seconds) || !is_duration(each->wait_seconds))
      return false;
  return record->host >= 0 && record->host < job_size && is_duration(record->cpu.ran) &&
         is_duration(record->cpu.queued);
}

static bool makes_sense(const status_record *head, int job_size) {
  const member_record *about = (const member_record *)head;
  const wait_record *wait = (const wait_record *)head;
  const reason_record *part = (const reason_record *)head;
  switch (head->kind) {
  case RECORD_STATE:
    return head->flags <= PLAIT_RANK_FINALIZED;
  case RECORD_MEMBER:
    return about->member >= 0 && about->member < about->size && about->size <= job_size &&
           about->progress.collective < COLLECTIVE_COUNT;
  case RECORD_WAIT:
    return wait->kind >= OPERATION_COLLECTIVE && wait->kind <= OPERATION_RECEIVE && wait->other >= ANY_MEMBER &&
           is_duration(wait->age);
  case RECORD_COUNTERS:
    return counters_make_sense((const counters_record *)head);
  case RECORD_WAITING:
    return waiting_makes_sense((const waiting_record *)head, job_size);
  case RECORD_REASON:
    return part->period >= 0 && part->period < PERIODS && wait_reason_is_valid(part->reason, job_size) &&
           is_duration(part->seconds);
  default:
    return true;
  }
}

bool records_are_valid(const void *bytes, size_t length, int job_size) {
  for (size_t at = 0; at < length;) {
    const status_record *head = (const void *)((const char *)bytes + at);
    if (!is_whole(head, length - at) || head->rank < 0 || head->rank >= job_size || !makes_sense(head, job_size))
      return false;
    at += head->length;
  }
  return true;
}
