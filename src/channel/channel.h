/* A channel: the frames between this rank and one peer that belong to one group, or to one large message.
 *
 * Credits limit what a channel has in flight, and the receiver can always store that much. So a frame leaves the
 * endpoint as soon as it arrives, even if its call has not started, and a stalled group cannot block another. */
#ifndef PLAIT_CHANNEL_CHANNEL_H
#define PLAIT_CHANNEL_CHANNEL_H

#include "base/assert.h"
#include "base/multimap.h"
#include "channel/peer.h"

typedef enum frame_kind {
  FRAME_TILE,         /* of a collective. count: the elements in the whole block. check: the group's call hash */
  FRAME_TRANSFER,     /* a tile of a large message. check: the tag */
  FRAME_EAGER,        /* a whole small message. check: the tag. Its credits are those for eager messages */
  FRAME_RTS,          /* request to send a large message, whose tiles follow once the receiver grants credits */
  FRAME_CREDIT,       /* only returns credits. count: those for eager messages. check: those of the shared window */
  FRAME_IPC_OFFER,    /* says where a GPU call's input can be read. count and check: as for a tile */
  FRAME_IPC_PROGRESS, /* says how far a GPU call has come */
  FRAME_STRIDES,      /* offers to run a collective on arrays as they are stored */
} frame_kind;

/* Credits go back with the next frame, or in a frame of their own once more than a full tile's are owed. So a
 * sender whose tiles have all been used has enough for three full tiles, which every plan needs to avoid deadlock. */
enum {
  CREDIT_WINDOW = 32,
  TILE_CREDITS = CREDIT_WINDOW / ENDPOINT_MAX_HELD_SLOTS,
  SMALL_TILE_BYTES = 1024, /* up to this, a tile takes one credit */
  EAGER_WINDOW = 64,       /* the credits for eager messages that have not been received */
};

/* All of a group's large messages to one peer also share a window. Otherwise they
 * could together fill the socket or the ring, ahead of other groups' frames. These credits go back as soon as a tile
 * leaves the endpoint, so a late receive cannot hold them. The window is wide enough never to slow a single message. */
enum { SHARED_WINDOW = 2 * CREDIT_WINDOW };

/* A frame that has left its endpoint and waits for its call. */
struct rx_entry {
  list node;
  list slot_node; /* in peer.slot_holders while it keeps a slot */
  void *copy;     /* the payload, if the slot had to be given back early */
  bool is_source; /* the step that is being tried reads it, so its slot may carry that step's result */
  /* Of a message. */
  int sender;      /* its rank in the group */
  uint64_t number; /* among the group's messages from that rank */
  multimap_entry by_source, by_tag;
  list sender_node; /* among that rank's unexpected messages */
  rx_frame received;
};

/* The credits for a group's messages to and from one peer. */
typedef struct message_credits {
  unsigned eager, eager_owed;
  unsigned window, window_owed;
  list window_waiters; /* the large messages that have a tile ready. They send one each, in turn */
} message_credits;

/* What zero-copy sends and receives have left to do on a channel. */
typedef struct zero_copy_state {
  uint64_t read_at;    /* what channel.granted will be once the peer has read all exposed buffers */
  bool peer_waits;     /* some of the credits owed acknowledge a zero-copy read, for which the peer's call waits */
  bool is_invalidated; /* the oldest received frame is unusable, and the group is about to fail */
} zero_copy_state;

struct channel {
  uint64_t key, remote_key; /* frame.channel of the frames that it receives, and of those that it sends */
  peer *peer;
  endpoint *endpoint; /* on which it sends: the peer's, for the group's priority */
  list rx_queue;
  runnable *waiter; /* the call to wake when a frame or credits come */

  uint64_t spent, granted; /* credits in all so far; the difference is what may still be spent */
  unsigned owed;           /* credits to be returned to the peer */
  uint32_t last_check;     /* of the latest tile, which shows how far the peer had come if it falls silent */
  uint64_t bytes_sent, bytes_received;
  uint64_t last_frame; /* what the endpoint's dispatched will be once all of this channel's tiles have left */
  zero_copy_state zero_copy;
  fair_entry credits_due;
  int group_rank; /* the peer's */
  bool discards;  /* its group has failed, or this rank has left it */
  channel *next;  /* in its bucket */

  channel *parent; /* the group's channel to this peer, which may be this one */
  list siblings;   /* a ring of the parent and its large messages' channels */
  list window_node;
  /* These two are used only in a parent. */
  fair_subqueue blocked;
  message_credits messages;
};

/* Both add the channel to the mux's table. Its memory stays the caller's. */
void channel_add_for_group(channel *self, peer *peer, uint64_t group);
void channel_add_for_message(channel *self, channel *parent, uint64_t key, uint64_t remote_key);
void channel_remove(channel *self);

channel *channel_find(peer *peer, uint64_t key); /* or NULL */

/* Delivers the queued frames again, for a channel whose group has just been made. */
void channel_redeliver(channel *self);
/* Drops the frames that are queued, and all that come later. */
void channel_discard(channel *self);

static inline rx_entry *channel_first(const channel *self) {
  return list_empty(&self->rx_queue) ? NULL : container_of(self->rx_queue.next, rx_entry, node);
}

static inline void channel_cancel_posted_receive(const channel *self) {
  self->endpoint->ops->post_receive(self->endpoint, &(frame){.channel = self->key}, NULL, 0);
}

void rx_entry_release(peer *from, rx_entry *entry);

/* A call that cannot go on names what it waits for, and returns. It is made ready again when that may have come. */
void channel_wait_for_frame(channel *self, runnable *call);
void channel_wait_for_room(channel *self, runnable *call);
void channel_wait_for_dispatch(channel *self, runnable *call);

/* Whether all of the channel's tiles have left. It first sends what the endpoint holds back to share a write. */
static inline bool channel_is_dispatched(const channel *self) {
  if (self->endpoint->dispatched < self->last_frame)
    self->endpoint->ops->wake(self->endpoint);
  return self->endpoint->dispatched >= self->last_frame;
}

static inline unsigned whole_tile_credits(size_t length) { return length > SMALL_TILE_BYTES ? TILE_CREDITS : 1; }

/* Over a network, to return credits takes a system call, so there a tile costs only in proportion to its length. */
static inline unsigned credits_for(const channel *self, size_t length) {
  const endpoint *endpoint = self->peer->endpoint;
  if (length <= SMALL_TILE_BYTES || length >= endpoint->slot_bytes || !endpoint_capabilities(endpoint)->uses_network)
    return whole_tile_credits(length);
  return 1 + (unsigned)((length - 1) * TILE_CREDITS / endpoint->slot_bytes);
}

static inline bool channel_has_credit(const channel *self, size_t length) {
  return self->spent + credits_for(self, length) <= self->granted;
}

/* Spends the credits for a tile that is about to go, and gives its header, which returns the credits that are owed. */
static inline frame channel_spend(channel *self, frame_kind kind, uint64_t count, uint32_t check, size_t length) {
  ASSERT(channel_has_credit(self, length));
  frame frame = {self->remote_key, count, check, (uint8_t)kind, (uint8_t)self->owed, 0};
  self->owed = 0;
  self->zero_copy.peer_waits = false;
  self->spent += credits_for(self, length);
  self->bytes_sent += length;
  return frame;
}

/* A received tile has been used, so its credits are owed. */
static inline void channel_consume(channel *self, size_t length) {
  self->owed += credits_for(self, length);
  self->bytes_received += length;
}

/* Arranges for the owed credits to be returned at the next poll. */
void channel_queue_credits(channel *self);
/* Returns them now. False if the endpoint has no room. */
bool channel_return_credits(channel *self);

static inline void channel_queue_credits_if_due(channel *self) {
  if (self->owed > TILE_CREDITS)
    channel_queue_credits(self);
}

/* For a group that has failed. If the peer may still be reading buffers that the group's calls have exposed for
 * zero-copy, this tells it not to trust what it has read. */
void channel_invalidate_exposed(channel *parent);

/* The functions for SHARED_WINDOW. It counts whole tiles over a network too: a group with many messages must get no
 * more turns than one with a single call. */
static inline bool channel_uses_window(const channel *self) { return self->parent != self; }
bool window_admits(channel *self, size_t length); /* false: the channel's waiter is woken when it may send */
void window_spend(channel *self, size_t length);
void window_earn(channel *parent, size_t length);
void window_refill(channel *parent, unsigned credits);

#endif
