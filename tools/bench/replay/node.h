/* What one node of a PyTorch execution trace says about communication. */
#ifndef PLAIT_TOOLS_REPLAY_NODE_H
#define PLAIT_TOOLS_REPLAY_NODE_H

#include "bench/replay/trace.h"

/* c10d's dispatcher notes every call as an operator, without its group. Backends such as NCCL add a record below it,
 * which has the group, and note their waits. */
typedef enum node_role { NODE_OTHER, NODE_OPERATOR, NODE_RECORD, NODE_WAIT } node_role;

typedef enum node_manner { MANNER_UNKNOWN, MANNER_BLOCKING, MANNER_ASYNCHRONOUS } node_manner;

enum { NO_PARENT = -1 };

typedef struct node {
  long long id, parent;
  node_role role;
  node_manner manner;
  bool has_call;    /* a record may leave all but the group to its operator, and an operator all to its record */
  traced_call call; /* its group is ANY_GROUP if the node has none; its entry is always set */
  size_t sequence;  /* with the group and the next field, what a wait names */
  bool counts_messages;
} node;

/* What a trace says about the members of its groups. */
typedef struct group_notes {
  json_t *listed; /* the entries of process_group:init, by each of their names */
  json_t *spaced; /* by name, [first rank, stride, size] as the records have it */
} group_notes;

/* A node says nothing about communication unless its name holds one of these. They end with NULL. */
extern const char *const communication_words[];

node node_read(location at, const json_t *value, group_notes *notes);

/* The profiler's events have the same fields under other names. spacing is as in group_notes, with NULL for a gap. */
void note_group(group_notes *notes, const char *name, const char *purpose, const json_t *const spacing[3]);
node_manner manner_of(const json_t *asynchronous);
noreturn void fail_for_any_source(location at);

#endif
