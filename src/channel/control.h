/* Control messages: what ranks tell each other beside the frames. The layer that sends a kind defines its body. */
#ifndef PLAIT_CHANNEL_CONTROL_H
#define PLAIT_CHANNEL_CONTROL_H

#include "channel/peer.h"

typedef enum control_kind {
  CONTROL_REVOCATION,      /* group: a group has failed */
  CONTROL_HISTORY,         /* group: the sender's latest calls on a group, or that it has left */
  CONTROL_FINALIZED,       /* channel: the sender has left the job */
  CONTROL_DEVICE,          /* device: about GPU memory that is shared by IPC */
  CONTROL_AGREEMENT,       /* fault: what the sender knows of a group's agreements */
  CONTROL_LAST_VOTE,       /* fault: the same, to be kept in case the sender dies */
  CONTROL_DEATH_REPORT,    /* fault: a rank's process has ended */
  CONTROL_STATUS_REQUEST,  /* diagnose: asks for the status of some ranks */
  CONTROL_STATUS_REPLY,    /* diagnose */
  CONTROL_PRIOR_CAUSE,     /* group: a group of the sender's has failed, through another rank's fault */
  CONTROL_FORGET_VOTE,     /* fault: a last vote is no longer needed */
  CONTROL_STRIDES_REFUSED, /* coll: the sender runs a collective in row-major order */
  CONTROL_WAIT_QUESTION,   /* diagnose: the sender waits for the receiver, and asks why */
  CONTROL_WAIT_ANSWER,     /* diagnose */
} control_kind;

struct control_header {
  uint64_t group; /* its id, or 0 for a message about the whole job */
  uint32_t kind;
  uint32_t length; /* with this header */
};

static inline bool control_is_whole(const control_header *message, int received_bytes) {
  return received_bytes >= (int)sizeof *message && message->length == (uint32_t)received_bytes;
}

static inline void control_send_on(endpoint *endpoint, const control_header *message) {
  endpoint->ops->send_control(endpoint, message, message->length);
}

/* Connects first, if need be. */
static inline void control_send(peer *to, const control_header *message) {
  peer_open(to);
  control_send_on(to->endpoint, message);
}

/* NULL if memory runs out. The caller frees it. */
void *control_copy(const control_header *message);

/* News for all ranks is passed on to the nearest ones and to those whose distance is a power of two. So it reaches
 * everyone by many routes, and no rank needs many connections. */
static inline bool control_forwards_to(int distance, int nearest) {
  return distance <= nearest || (distance & (distance - 1)) == 0;
}

/* What closing the endpoints could lose. */
typedef enum backlog { BACKLOG_NONE, BACKLOG_MESSAGES, BACKLOG_FRAMES } backlog;

/* Tells the open peers from index *told on that this rank has finalised. More may open meanwhile, so call it until
 * the job ends. */
backlog mux_announce_finalize(mux *self, int *told);

/* For the files of this folder. */
bool peer_read_control(peer *self); /* false if there was no message */
void peer_read_monitor(peer *self);
void mux_read_interface(mux *self);

#endif
