/* What the hosted store's server and clients say to each other. */
#ifndef PLAIT_CONTROL_STORE_WIRE_H
#define PLAIT_CONTROL_STORE_WIRE_H

#include "control/roster.h"

#include <sys/socket.h>
#include <unistd.h>

enum { STORE_GET = -1, STORE_ABSENT = -1 };

/* The answer is an int64_t, a value's length or STORE_ABSENT, and then the value. A set is answered as absent. */
typedef struct store_request {
  int32_t length; /* of the value to set, or STORE_GET */
  char key[60];
  char value[MAX_CARD_BYTES + 64];
} store_request;

static inline bool is_own_user(int socket) {
  struct ucred peer;
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

plait_status store_server_open(const char *name, plait_store *store);
void store_server_close(plait_store *store);

#endif
