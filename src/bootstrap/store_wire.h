/* The wire format between the hosted store's server and its clients.
 *
 * Over TCP they first authenticate each other. The server sends a challenge. The client answers with its own challenge
 * and a MAC of both. The server then sends its MAC, or zeros if it refuses the client. Since the client goes first,
 * somebody who merely connects gets no MAC against which to test guesses of the secret.
 *
 * A refused client that has the default secret then sends its job tag, a hash of its job's id and size. A server with
 * the default secret and the same tag learns by this that the job's hosts share no home folder, so that rank 0 need not
 * wait for that rank. With PLAIT_SECRET the tag is 0 and is neither sent nor read. */
#ifndef PLAIT_BOOTSTRAP_STORE_WIRE_H
#define PLAIT_BOOTSTRAP_STORE_WIRE_H

#include "bootstrap/allgather.h"
#include "bootstrap/secret.h"

#define STORE_MAGIC "plait"
#define STORE_CLIENT_PURPOSE "store client"
#define STORE_SERVER_PURPOSE "store server"

enum { STORE_GET = -1, STORE_ABSENT = -1 };

/* This keeps its layout in every version. */
typedef struct store_greeting {
  char magic[8];
  uint32_t version;
  digest challenge;
} store_greeting;

typedef struct store_credentials {
  digest challenge, mac;
} store_credentials;

/* What both MACs are computed from. */
typedef struct store_transcript {
  digest server_challenge, client_challenge;
} store_transcript;

/* In a set, the value follows the request. The answer is an int64_t, which is the value's length or STORE_ABSENT, and
 * then the value. The answer to a set is STORE_ABSENT. */
typedef struct store_request {
  int32_t length; /* of the value to set, at most ALLGATHER_ENTRY_BYTES, or STORE_GET */
  char key[ALLGATHER_KEY_BYTES];
} store_request;

typedef struct store_message {
  store_request request;
  char value[ALLGATHER_ENTRY_BYTES];
} store_message;

#endif
