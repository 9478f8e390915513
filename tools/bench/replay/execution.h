/* The communication of one rank as PyTorch records it, whichever format holds the nodes. */
#ifndef PLAIT_TOOLS_REPLAY_EXECUTION_H
#define PLAIT_TOOLS_REPLAY_EXECUTION_H

#include "bench/replay/node.h"
#include "bench/replay/scanner.h"

/* An operator, a record and a wait for each call. */
enum { MOST_NODES = 3 * MOST_CALLS };

typedef struct execution {
  trace *trace;
  ARRAY(node) nodes;
  group_notes notes;
} execution;

execution execution_create(trace *trace);
void execution_add(execution *self, node node);

/* Each starts after the list's opening bracket: "nodes" in an execution trace, and "traceEvents" in the profiler's. */
void execution_read_nodes(execution *self, scanner *scanner);
void execution_read_events(execution *self, scanner *scanner);

/* Takes the rank and the groups from the profiler's "distributedInfo". */
void execution_read_job(execution *self, const json_t *job);

/* Notes the calls in the trace, and frees the rest. */
void execution_finish(execution *self);

#endif
