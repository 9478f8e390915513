/* What one rank does in a replay. Its arrays hold no pointers, so they can be sent to that rank as they are. */
#ifndef PLAIT_TOOLS_REPLAY_SCRIPT_H
#define PLAIT_TOOLS_REPLAY_SCRIPT_H

#include "bench/replay/array.h"

#include <plait.h>

typedef enum call_kind {
  CALL_ALLREDUCE,
  CALL_REDUCE,
  CALL_REDUCE_SCATTER,
  CALL_ALLGATHER,
  CALL_GATHER,
  CALL_SCATTER,
  CALL_ALLTOALL,
  CALL_BROADCAST,
  CALL_BARRIER,
  CALL_SEND,
  CALL_RECV,
  CALL_KINDS
} call_kind;

enum { INPUT, OUTPUT, SIDES };

/* A side of a call is one block on every rank, unless these say otherwise. */
enum { SIDE_PER_RANK = 1, SIDE_AT_ROOT = 2, SIDE_UNUSED = 4 };

typedef struct call_form {
  const char *name;
  unsigned sides[SIDES];
  bool reduces;
  bool one_buffer; /* as PyTorch makes the call */
} call_form;

extern const call_form call_forms[CALL_KINDS];

bool is_message(call_kind kind);
bool has_root(call_kind kind);

typedef struct extent {
  size_t count;                      /* of elements, in all blocks */
  uint32_t first_split, split_count; /* among the script's splits; none if the blocks are equal */
} extent;

typedef struct traced_call {
  call_kind kind;
  plait_dtype dtype;
  int group;
  int peer; /* or root */
  int tag;
  bool awaited; /* by the trace */
  bool uneven;  /* on any rank */
  /* What the trace does not give. The group's size and the other ranks' calls then tell. */
  bool lacks_dtype, lacks_count[SIDES];
  extent sides[SIDES];
  long long entry;   /* its number in the file */
  uint32_t match_id; /* shared by the calls that belong together, and by no others */
  uint32_t slot;
} traced_call;

/* A blocking call is a start that its wait follows at once. */
typedef struct step {
  uint32_t call;
  bool waits;
} step;

enum { GROUP_NAME_ROOM = 200 };

typedef struct script_group {
  char name[GROUP_NAME_ROOM];
  int size, rank;
  size_t first_member;
} script_group;

typedef struct script {
  ARRAY(traced_call) calls;
  ARRAY(step) steps;
  ARRAY(size_t) splits;
  ARRAY(script_group) groups;
  ARRAY(int) members;
  ARRAY(size_t) slots; /* the bytes of each buffer; a call has one to itself from its start to its wait */
} script;

#define SCRIPT_ARRAYS(X) X(calls) X(steps) X(splits) X(groups) X(members) X(slots)

void script_destroy(script *self);

/* Whether this rank has a buffer for that side of the call. */
bool script_has_side(const script *self, const traced_call *call, int side);

/* The blocks that this rank has on a side, and the elements on that side that go to or come from a rank. */
int script_blocks(const script *self, const traced_call *call, int side);
size_t script_block(const script *self, const traced_call *call, int side, int rank);

/* The bytes of the call's larger side, and of its slot; and where the output starts in the slot. */
size_t call_bytes(const traced_call *call);
size_t call_room(const traced_call *call);
size_t call_output_offset(const traced_call *call);

/* Every rank calls this, and gets its own script from rank 0. Rank 0 passes all scripts, which are freed, and the
 * others pass NULL. */
script script_scatter(script *scripts, plait_group *group);

#endif
