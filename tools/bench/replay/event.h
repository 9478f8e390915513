/* What one event of the PyTorch profiler's trace, which Kineto writes, says about communication. */
#ifndef PLAIT_TOOLS_REPLAY_EVENT_H
#define PLAIT_TOOLS_REPLAY_EVENT_H

#include "bench/replay/node.h"

typedef struct event {
  node node; /* without its id and parent */
  double start, duration;
  size_t thread;
  bool has_record; /* of an operator */
  /* An operator's lists of tensors have no type. Gloo's own event for the call has it, but comes later and on another
   * thread. The two agree on these. */
  bool is_from_gloo;
  call_kind gloo_kind;
  size_t gloo_count;
} event;

/* An event says nothing about communication unless its name holds one of these. They end with NULL. */
extern const char *const event_words[];

/* False for such an event. It leaves the thread to the caller. */
bool event_read(location at, const json_t *value, group_notes *notes, event *self);

#endif
