/* A diagnosis follows the edges of a wait graph from some stuck calls, and finds what causes the wait: culprits, which
 * are ranks that are waited for and are not stuck themselves, and cycles. */
#ifndef PLAIT_DIAGNOSE_DIAGNOSIS_H
#define PLAIT_DIAGNOSE_DIAGNOSIS_H

#include "diagnose/wait_graph.h"

enum { NO_EDGE = -1 };

/* Says that a call waits for a rank, or for a call of its own rank that is ahead of it on a stream. */
typedef struct wait_edge {
  const call_node *from;
  int rank, member;     /* member is -1 if from is queued */
  const call_node *via; /* the call that the rank is busy with, or NULL */
  bool is_blocked;      /* via is stuck too, so the rank is no culprit */
  bool is_uncertain;    /* the rank is a culprit only if no other is certain to be */
  int before;           /* the edge by which the search reached the call `from` */
} wait_edge;

/* The state of the depth-first search at one call. */
typedef struct visit_state {
  int first_edge, end_edge, next_edge;
  int entered_by;
  int search; /* the last search that visited it; the other fields are from that one */
  bool finished, in_cycle;
  /* Whether some path from here reaches a cycle, and whether one reaches a culprit that is no member of own_group. */
  bool meets_cycle, meets_outsider;
} visit_state;

typedef struct diagnosis {
  const wait_graph *graph;
  const group_node *own_group; /* the group of the call that timed out; NULL for an inquiry */
  double min_age;              /* a younger call is not stuck: its rank has only just got there */
  int search;                  /* counts from 1 */
  byte_buffer edges;
  visit_state *visits; /* by call */
  int *culprits;       /* by rank: the edge that ends there, or NO_EDGE if it is no culprit */
  int *group_ranks;    /* by rank: its rank in own_group, or -1 */
  byte_buffer cycles;  /* for each cycle, the index of the edge that closes it */
} diagnosis;

/* Begin, follow each call in question, and conclude. Beginning and concluding give false if memory runs out. The
 * diagnosis must be cleared in either case. */
bool diagnosis_begin(diagnosis *result, const wait_graph *graph, const group_node *own_group, double min_age);
/* Begins again on the same graph, in a time that does not depend on the number of calls. */
void diagnosis_restart(diagnosis *result, const group_node *own_group, double min_age);
bool diagnosis_is_stuck(const diagnosis *result, const call_node *call);
void diagnosis_follow(diagnosis *result, const call_node *call);
bool diagnosis_conclude(diagnosis *result);
void diagnosis_clear(diagnosis *result);

static inline wait_edge *edge_at(const diagnosis *result, int index) {
  return (wait_edge *)result->edges.bytes + index;
}
static inline visit_state *visit_of(const diagnosis *result, const call_node *call) {
  return &result->visits[call->first - result->graph->calls];
}
static inline int cycle_count(const diagnosis *result) { return (int)(result->cycles.length / sizeof(int)); }

/* Appends a cycle's edges in order, without those that end at a queued call. The last edge's `via` waits for the first
 * edge's rank. */
void diagnosis_list_cycle(const diagnosis *result, int cycle, byte_buffer *edges);

/* These put the result into words (wording.c). */
void diagnosis_add_culprit(text *text, const diagnosis *result, int rank);
void diagnosis_add_cycle(text *text, const diagnosis *result, int cycle);

#endif
