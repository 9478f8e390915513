/* A group: its members, its unfinished calls, and whether it has failed. Unless a comment says otherwise, its fields
 * and these functions need the worker's lock.
 *
 * Making or closing a group needs no help from its other members. What a faster member has sent waits in the channel
 * until this rank makes the group. After this rank has left, the channel stays to drop late frames. */
#ifndef PLAIT_GROUP_GROUP_H
#define PLAIT_GROUP_GROUP_H

#include "channel/channel.h"
#include "channel/control.h"
#include "plan/call.h"
#include "progress/worker.h"
#include "trace/trace.h"

typedef struct operation operation;

/* Another member of a group, or this rank itself. It is made by whichever comes first: this rank making the group, or
 * a frame or control message for the group from that peer. */
typedef struct member_state {
  channel channel;
  plait_group *group; /* NULL before this rank has made the group, and after it has left */
  uint64_t messages_sent, messages_received;
  list unexpected;                     /* its messages that no receive has matched, oldest first; belongs to src/p2p */
  bool is_closed;                      /* this rank has left the group */
  bool has_left;                       /* the peer has */
  bool knows_failure;                  /* the peer has been sent the revocation */
  struct revocation *early_revocation; /* came before this rank made the group */

  struct history_message *history; /* the peer's latest calls, if it has sent them */
  bool history_is_ahead;           /* they include calls that this rank has not reached */
  bool was_sent_history;
  bool mismatch_reported;

  struct departure *departure; /* belongs to src/fault, which uses it in group_hooks.on_member_removed */
} member_state;

/* How a group calls the layers above it. */
typedef struct group_hooks {
  void (*on_created)(plait_group *group);
  void (*on_member_lost)(plait_group *group);
  /* The group has failed or is being closed, and has no calls left. Frames that are kept for it must be released. */
  void (*on_stopped)(plait_group *group);
  /* The group is being closed. Gives NULL, or a message for its members, to be sent before they hear that this rank has
   * left, and then freed. */
  control_header *(*on_leaving)(plait_group *group);
  void (*on_member_removed)(member_state *member);
} group_hooks;

enum { TOMBSTONES = 256 };

/* The waiting call that src/diagnose/wait_meter.h times. Once it stops waiting, only the time of that is left. */
typedef struct metered_call {
  operation *call;
  double ended;
} metered_call;

/* All the groups of one job. */
typedef struct group_set {
  worker *worker;
  const group_hooks *hooks;
  trace *trace;                             /* or NULL */
  uint64_t tiles;                           /* that all calls have handled; for the trace */
  list groups;                              /* oldest first */
  struct tombstone *tombstones[TOMBSTONES]; /* a ring */
  size_t tombstone_count;
  struct prior_cause **prior_causes; /* by peer */
  uint64_t prior_cause_count;
  bool has_seen_failure;     /* of any group, also one that has been destroyed since */
  plait_work *late_failures; /* newest first: see late_failure.h */
  int failures_until_walk;   /* of that list */
  metered_call metered;
} group_set;

enum { HISTORY_LENGTH = 64 };

typedef struct call_record {
  call_signature call;
  uint64_t hash; /* of the group's calls up to this one */
} call_record;

/* The collectives that this rank has started on a group. */
typedef struct call_history {
  uint64_t count, hash;
  call_record *records; /* call n is at n % HISTORY_LENGTH. NULL until the first */
  int ahead;            /* the latest so many have only sent their tiles, and still wait for their turn */
  int members_ahead;    /* those with history_is_ahead */
} call_history;

/* A member is lost when it has left the group or its connection has ended. That alone fails no call. */
typedef struct group_losses {
  bool any;
  bool others_remain; /* some other member is not lost; also true in a group of one */
  int crashed;        /* the lowest member that has ended without leaving, or -1 */
} group_losses;

typedef struct group_failure {
  plait_status status;
  plait_status told_status; /* in revocations; each member derives its own status from it */
  char *cause;
  int *faulty, faulty_count;
  /* These take the place of the allocated cause and ranks if memory has run out. */
  int first_faulty;
  char short_cause[160];
  uint64_t prior_causes_before; /* the job's count of them when the group was made */
  plait_work *first_late;       /* a reference, or NULL. For both, see late_failure.h */
  bool is_acknowledged;
} group_failure;

/* Unfinished calls, oldest first, and how many have been made. */
typedef struct call_queue {
  list calls;
  uint64_t made;
} call_queue;

enum { MAX_NAME_BYTES = 255 };

struct plait_group {
  /* These do not change, and need no lock. */
  worker *worker;
  group_set *set;
  uint64_t id; /* the same on all members, and never used again */
  const char *name;
  int rank, size;
  unsigned generation; /* the process_generation in which it was made */
  priority priority;
  plait_wire_format wire_format;
  bool uses_network;
  topology *topology;
  size_t max_tile_bytes; /* the fewer members share a host, the more memory each may use for one of them */

  _Atomic double timeout;
  list node;
  fair_subqueue ready;
  call_queue collectives, messages;
  completion *drained; /* set when the last call ends, for a thread that is closing the group */
  call_history history;
  group_losses losses;
  group_failure failure;
  double wait_seconds[TRANSPORT_COUNT + 1]; /* by transport; the last is for waits for no particular peer */

  /* The layers above keep their state for the group behind these. */
  struct executor *executor;
  struct coll_state *coll;
  struct match_queues *p2p;
  struct device_group *device;
  struct recovery *recovery;
  struct group_handle *handle;

  channel *channels[]; /* by rank; each is part of a member_state */
};

static inline member_state *member_of(const channel *parent) { return container_of(parent, member_state, channel); }
static inline member_state *group_member_at(const plait_group *group, int rank) {
  return member_of(group->channels[rank]);
}
static inline peer *group_peer(const plait_group *group, int rank) { return group->channels[rank]->peer; }
static inline int group_job_rank(const plait_group *group, int rank) {
  return group_peer(group, rank)->identity.job_rank;
}

static inline bool group_has_lost(const plait_group *group, int rank) {
  return group_member_at(group, rank)->has_left || group_peer(group, rank)->is_gone;
}

/* Whether a member is lost, and has not left in good order. */
bool group_has_seen_crash(const plait_group *group, int rank);

/* A set that is all zeros may be destroyed too. Its groups must have been closed. */
plait_status group_set_init(group_set *set, worker *worker, const group_hooks *hooks, trace *trace);
void group_set_destroy(group_set *set);

/* Finds or makes the member that a peer is of the group with this id. NULL if memory runs out. */
member_state *member_open(group_set *set, peer *peer, uint64_t group);
void member_remove(group_set *set, member_state *member);

/* The group with this id, or NULL if this rank has not made it or has left it. */
plait_group *group_find(worker *worker, uint64_t id);

typedef struct group_description {
  uint64_t id;
  const char *name;
  int rank, size;
  double timeout;
  bool high_priority;
  plait_wire_format wire_format;
} group_description;

/* These four take the lock themselves, or need none. A group is allocated; the layers above add their state; it is
 * opened, used and closed; and at last it is freed. group_allocate takes the topology, and gives NULL if memory runs
 * out. Closing cancels the calls that are unfinished when the limit expires, which is then an error. */
plait_group *group_allocate(group_set *set, const group_description *description, topology *topology);
plait_status group_open(plait_group *group, const int *peers);
plait_status group_close(plait_group *group, countdown *limit);
void group_free(plait_group *group);

/* For a peer whose connection has ended. Calls group_note_losses for each of its groups. */
void group_set_note_lost_peer(group_set *set, peer *peer);
/* Brings group->losses up to date, and lets each active call see whether it needs a lost member. */
void group_note_losses(plait_group *group);

/* "rank 3 (rank 1 of the group; host b, pid 4711)", and "ranks 2 and 3". */
void group_add_rank(text *text, const plait_group *group, int rank);
void group_add_ranks(text *text, const plait_group *group, const int *ranks, int count);

#endif
