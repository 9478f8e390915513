/* Turns one rank's events into Chrome's JSON trace format, and lays them out on tracks. */
#ifndef PLAIT_TRACE_TIMELINE_H
#define PLAIT_TRACE_TIMELINE_H

#include "base/buffer.h"
#include "trace/trace.h"

typedef enum event_kind { EVENT_CALL, EVENT_FUNCTION, EVENT_WAIT } event_kind;

/* A call, a user's function or a stretch of waiting that has ended. Only a call uses the fields from `kind` on. */
typedef struct trace_event {
  size_t length; /* in bytes, up to the next event */
  event_kind what;
  plait_status status;
  trace_call timing;
  double ended;
  plait_wait_reason wait;

  operation_kind kind;
  bool high_priority;
  call_signature call;
  int tag;
  uint64_t group, number, bytes, other_tiles;
  const char *algorithm; /* NULL for a message */
  char texts[];          /* the group's name and the cause of its failure, each with its terminator */
} trace_event;

/* If memory runs out, lines.failed is set and stays set. */
typedef struct timeline {
  byte_buffer lines; /* as trace_file_append takes them */
  int process;
  double clock_offset; /* from clock_now to the time of day */
  void *tracks;        /* a tsearch tree */
  unsigned track_count;
} timeline;

void timeline_begin(timeline *timeline, uint64_t job, int rank, const char *label);
/* Add events in the order in which they ended, which needs the fewest rows. */
void timeline_add(timeline *timeline, const trace_event *event);
void timeline_add_loss(timeline *timeline, uint64_t events, double when);
void timeline_clear(timeline *timeline);

#endif
