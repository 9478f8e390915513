/* Assigns traces to the ranks of a job, and checks in stages that the ranks can replay them to the end. A stage that
 * finds a fault ends the command with an error that names the entries. */
#ifndef PLAIT_TOOLS_REPLAY_ASSIGNMENT_H
#define PLAIT_TOOLS_REPLAY_ASSIGNMENT_H

#include "bench/replay/readers.h"

/* One rank's part in a sequence. */
typedef struct member {
  int rank;
  ARRAY(uint32_t) calls; /* in its script */
  size_t started, ended; /* while the schedule is made */
} member;

/* A sequence of calls that are matched in order: a group's collectives, or the messages of one sender, receiver and
 * tag. The n-th calls of all its members belong together. */
typedef struct sequence {
  member *members; /* the group's ranks, or the sender and the receiver */
  int member_count;
  size_t all_started; /* while the schedule is made: the calls that all members have started */
  int *arrived;
} sequence;

/* Where a call stands: its sequence, its rank's member number there, and its index among that member's calls. */
typedef struct position {
  uint32_t sequence, member, index;
} position;

typedef struct rank_trace {
  trace *trace;
  script *script;
  ARRAY(position) positions; /* of each call */
  ARRAY(step) recorded;      /* the schedule makes the script's steps from these */
} rank_trace;

typedef struct assignment {
  int ranks;
  bool shares_trace;
  size_t splits; /* in all scripts */
  rank_trace *rank_traces;
  script *scripts;
  ARRAY(sequence) sequences;
} assignment;

/* Checks each call against its own group. path is for errors. */
assignment assignment_create(const char *path, trace_set traces, int ranks);

/* Checks the calls that belong together against one another, and lets each take from the others what it lacks. */
void assignment_match(assignment *self);

/* Finds deadlocks, and adds waits for the calls that have none. With one_at_a_time they follow every call at once. */
void assignment_schedule(assignment *assignment, bool one_at_a_time);

/* Gives each call a slot, and refuses what this machine's memory cannot hold: of one rank, or of all if they run here.
 */
void assignment_allocate_slots(assignment *self, bool all_run_here);

/* Frees all but the scripts, and returns those. */
script *assignment_finish(assignment *self);

location location_of(const rank_trace *rank_trace, const traced_call *call);

/* Text to append to an error about traces that disagree. It is "" unless all ranks share one trace. */
const char *assignment_advice(const assignment *self);

#endif
