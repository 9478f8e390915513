/* The calls of a trace in which nodes depend on one another, where other traces have an order and waits. */
#ifndef PLAIT_TOOLS_REPLAY_GRAPH_H
#define PLAIT_TOOLS_REPLAY_GRAPH_H

#include "bench/replay/trace.h"

/* All zero is an empty one. */
typedef struct graph {
  ARRAY(struct vertex) vertices;
  ARRAY(uint64_t) dependencies;
  ARRAY(struct graph_call) calls;
} graph;

/* The last two add to the latest node. at.entry is the node's id. */
void graph_add_node(graph *self, location at);
void graph_add_dependencies(graph *self, location at, const uint64_t *ids, size_t count);
void graph_add_call(graph *self, location at, trace_entry entry);

/* Notes the calls in the file's order. Before each come the waits for those on which it depends, by whatever path. */
void graph_note_calls(graph *self, trace *trace);
void graph_destroy(graph *self);

#endif
