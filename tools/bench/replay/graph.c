/* Searches depth first from each call through its dependencies, and passes each node once. */
#include "bench/replay/graph.h"

enum { MOST_VERTICES = 64000000, MOST_DEPENDENCIES = 256000000, NO_CALL = -1 };

typedef enum visit { VISIT_NONE, VISIT_OPEN, VISIT_DONE } visit;

typedef struct vertex {
  uint64_t id;
  uint32_t next_dependency, end_dependency;
  int call;
  visit visit;
} vertex;

typedef struct graph_call {
  trace_entry entry;
  uint32_t number; /* in the trace, once it has started */
} graph_call;

void graph_add_node(graph *self, location at) {
  uint32_t dependencies = (uint32_t)self->dependencies.count;
  if (self->vertices.count == MOST_VERTICES)
    fail_at(at, "a trace may have at most %d nodes", MOST_VERTICES);
  APPEND(self->vertices, (vertex){(uint64_t)at.entry, dependencies, dependencies, NO_CALL, VISIT_NONE});
}

void graph_add_dependencies(graph *self, location at, const uint64_t *ids, size_t count) {
  if (self->dependencies.count + count > MOST_DEPENDENCIES)
    fail_at(at, "a trace may have at most %d dependencies", MOST_DEPENDENCIES);
  for (size_t i = 0; i < count; i++)
    APPEND(self->dependencies, ids[i]);
  self->vertices.at[self->vertices.count - 1].end_dependency += (uint32_t)count;
}

void graph_add_call(graph *self, location at, trace_entry entry) {
  if (self->calls.count == MOST_CALLS)
    fail_at(at, "the traces may have at most %d calls", MOST_CALLS);
  self->vertices.at[self->vertices.count - 1].call = (int)self->calls.count;
  entry.call.entry = at.entry;
  APPEND(self->calls, (graph_call){.entry = entry});
}

static int compare_ids(const void *left, const void *right) {
  uint64_t one = ((const vertex *)left)->id, other = ((const vertex *)right)->id;
  return (one > other) - (one < other);
}

static vertex *vertex_with(const graph *self, uint64_t id) {
  return bsearch(&(vertex){.id = id}, self->vertices.at, self->vertices.count, sizeof(vertex), compare_ids);
}

/* A dependency on a node that the file lacks is ignored: that node came before the recording. */
static void start_after_dependencies(graph *self, trace *trace, vertex *goal) {
  ARRAY(uint32_t) path = {0};
  APPEND(path, (uint32_t)(goal - self->vertices.at));
  while (path.count) {
    vertex *last = &self->vertices.at[path.at[path.count - 1]];
    location at = {trace, (long long)last->id};
    last->visit = VISIT_OPEN;
    if (last->next_dependency == last->end_dependency) {
      if (last->call != NO_CALL)
        self->calls.at[last->call].number = trace_start(at, self->calls.at[last->call].entry);
      last->visit = VISIT_DONE;
      path.count--;
      continue;
    }
    const vertex *needed = vertex_with(self, self->dependencies.at[last->next_dependency]);
    if (needed && needed->visit == VISIT_OPEN)
      fail_at(at, "the node depends on itself, by way of node %lld", (long long)needed->id);
    if (needed && needed->visit == VISIT_NONE) {
      APPEND(path, (uint32_t)(needed - self->vertices.at));
      continue;
    }
    if (needed && needed->call != NO_CALL)
      trace_wait(trace, self->calls.at[needed->call].number);
    last->next_dependency++;
  }
  free(path.at);
}

void graph_note_calls(graph *self, trace *trace) {
  if (!self->calls.count)
    return;
  qsort(self->vertices.at, self->vertices.count, sizeof(vertex), compare_ids);
  for (size_t i = 1; i < self->vertices.count; i++)
    if (self->vertices.at[i].id == self->vertices.at[i - 1].id)
      fail_at((location){trace, (long long)self->vertices.at[i].id}, "two nodes have this id");
  for (size_t i = 0; i < self->calls.count; i++) {
    vertex *each = vertex_with(self, (uint64_t)self->calls.at[i].entry.call.entry);
    if (each->visit == VISIT_NONE)
      start_after_dependencies(self, trace, each);
  }
}

void graph_destroy(graph *self) {
  free(self->vertices.at);
  free(self->dependencies.at);
  free(self->calls.at);
}
