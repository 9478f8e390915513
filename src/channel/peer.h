/* The job's ranks as this rank sees them, and the multiplexer (mux) that shares their endpoints among all groups. It
 * polls the endpoints, sorts frames into channels and passes control messages up. All of it is under the worker's lock.
 */
#ifndef PLAIT_CHANNEL_PEER_H
#define PLAIT_CHANNEL_PEER_H

#include "scheduler/scheduler.h"

typedef struct mux mux;
typedef struct channel channel;
typedef struct rx_entry rx_entry;
typedef struct control_header control_header;

/* Whatever is registered with the worker's epoll descriptor passes the address of one of these as its token. */
typedef struct event_source {
  void (*on_event)(struct event_source *self);
} event_source;

enum { PEER_LABEL_BYTES = 96 };

/* What start-up has found out about a rank. */
typedef struct peer_identity {
  int job_rank;                 /* its number in the user's job, by which errors call it */
  int host;                     /* the index of its host */
  int visible_pid;              /* 0 unless it is on this host and in this PID namespace */
  char label[PEER_LABEL_BYTES]; /* "host b, pid 4711" */
} peer_identity;

/* One of the job's ranks. This rank is a peer too, with an endpoint to itself. */
typedef struct peer {
  mux *mux;
  endpoint *endpoint;
  channel *last_channel; /* the result of the last look-up */

  fair_queue blocked[PRIORITIES];        /* calls that wait for room in the endpoint */
  fair_queue draining;                   /* calls that wait for it to dispatch their frames */
  fair_subqueue draining_calls;          /* its only subqueue */
  uint64_t dispatched;                   /* at all priorities, when the first of them began to wait */
  fair_subqueue credits_due[PRIORITIES]; /* channels that wait for room to return credits */
  uint64_t urgent_frames;                /* sent since the last normal one */
  list slot_holders;                     /* rx entries that keep one of the endpoint's slots, oldest first */
  int held_slots;
  bool is_open;  /* the endpoint is connected or connecting; the peer is in mux.open_peers */
  bool is_dirty; /* it may have to be woken; the peer is in mux.dirty_peers */

  bool is_gone;       /* its endpoint has closed, so nothing more will come from it */
  bool has_finalized; /* it has said so */
  bool is_dead;       /* its process is proven to have ended, though its last frames may still be on their way */
  /* An endpoint whose closing proves the peer's death, or NULL. It is the endpoint above if that can give such proof.
   * Under PLAIT_TRANSPORT=tcp, a peer on this host has a second one, which carries only control messages. */
  endpoint *death_monitor;
  event_source events;
  peer_identity identity;
} peer;

/* How the mux calls the layers above it. */
typedef struct mux_hooks {
  /* Data has come for a group that has no channel to this peer yet. Gives a new one, or NULL if memory runs out. */
  channel *(*open_channel)(peer *from, uint64_t group);
  /* Takes a frame that is not a tile, and must release its entry in the end. */
  void (*on_frame)(channel *channel, rx_entry *entry);
  /* The message is as long as its header says. Nothing else about it has been checked. */
  void (*on_control)(peer *from, const control_header *message);
  void (*on_monitor_closed)(peer *peer);
  void (*on_peer_gone)(peer *peer);
  void (*on_fatal_error)(mux *mux);
} mux_hooks;

struct mux {
  scheduler *scheduler;
  const mux_hooks *hooks;
  void *context; /* for the hooks */

  peer *peers; /* by rank in the job */
  int rank, size;
  peer **open_peers, **dirty_peers;
  int open_count, dirty_count;
  net_interface *interface; /* NULL if no endpoint uses the network */
  event_source interface_events;
  bool is_armed; /* the peers have been told that this rank sleeps */

  channel **buckets; /* a hash table of all channels, by peer and key */
  size_t bucket_count, channel_count;
  fair_queue credits_due;
  list spare_entries;
  int spare_count;
  void *control_buffer; /* CONTROL_MAX_BYTES */
  /* Why a frame or control message was lost, after which no group can be trusted; or NULL. */
  const char *fatal_error;
};

/* What start-up hands over for each rank. */
typedef struct peer_connection {
  endpoint *endpoint;
  endpoint *control_only; /* the second endpoint that peer.death_monitor describes, or NULL */
  peer_identity identity;
} peer_connection;

typedef struct mux_options {
  int rank, size;
  const peer_connection *peers;
  net_interface *interface;
  const mux_hooks *hooks;
  void *context;
} mux_options;

/* Closes what start-up has opened, of which any part may be NULL. */
void mux_close_connections(const mux_options *options);

/* Takes the endpoints and the interface, also when it fails. Call mux_close in either case. */
plait_status mux_init(mux *self, scheduler *scheduler, const mux_options *options);
plait_status mux_attach(mux *self, int poller);
/* All channels must have been removed. Afterwards the mux has no peers, and polling it does nothing. */
void mux_close(mux *self);

void mux_fail(mux *self, const char *why); /* sets fatal_error; why is static */
static inline void mux_fail_out_of_memory(mux *self) { mux_fail(self, "ran out of memory"); }

static inline int peer_index(const peer *self) { return (int)(self - self->mux->peers); }

/* Begins to connect, unless that has been done. */
void peer_open(peer *self);

static inline endpoint *peer_endpoint_for(const peer *self, priority priority) {
  return priority == PRIORITY_HIGH && self->endpoint->high_priority ? self->endpoint->high_priority : self->endpoint;
}

/* Call this after committing, receiving or releasing a frame. mux_wake_peers then wakes the peer if it sleeps. */
static inline void peer_mark_dirty(peer *self) {
  if (!self->is_dirty) {
    self->is_dirty = true;
    self->mux->dirty_peers[self->mux->dirty_count++] = self;
  }
}

/* The same, for a frame that a call has sent. */
static inline void peer_note_sent(peer *self, priority priority) {
  self->urgent_frames = priority == PRIORITY_HIGH ? self->urgent_frames + 1 : 0;
  peer_mark_dirty(self);
}

/* Moves frames from the endpoint to their channels. It stops early once a call is ready that should run first. False
 * if no frame had come. */
bool peer_receive(peer *self);
bool peer_receive_one(peer *self);

/* The same for one frame that the caller has already taken from the endpoint. */
void peer_accept(peer *self, const rx_frame *received);

typedef enum poll_scope { POLL_LOCAL, POLL_ALL } poll_scope;

/* Receives frames, returns credits, and wakes the calls that now have room. POLL_LOCAL leaves out the network, which
 * costs system calls. True if anything happened. */
bool mux_poll(mux *self, poll_scope scope);

static inline bool mux_network_needs_poll(const mux *self) {
  return self->interface && self->interface->endpoints_needing_poll > 0;
}

/* Whether it must be polled even if no call is active. */
static inline bool mux_needs_poll(const mux *self) {
  return !fair_queue_empty(&self->credits_due) || mux_network_needs_poll(self);
}

/* Returns the credits that are due, as far as there is room. True if it returned any. */
bool mux_return_credits(mux *self);

/* Wakes those of the dirty peers that sleep. */
void mux_wake_peers(mux *self);

/* mux_arm tells the peers that this rank is about to sleep, and mux_disarm that it is awake again. After arming, poll
 * once more before sleeping. */
void mux_arm(mux *self);
void mux_disarm(mux *self);

/* The peer that all of a few active calls wait for, if there is nothing else to do. Otherwise NULL. */
peer *mux_only_awaited_peer(const mux *self);
/* Like mux_arm for one peer, whose endpoint has a futex. That endpoint's disarm undoes it. */
void peer_arm_futex(peer *self);

#endif
