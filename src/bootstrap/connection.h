/* A client's connection to a store. It keeps trying to connect until the store is up, and reconnects if it breaks. */
#ifndef PLAIT_BOOTSTRAP_CONNECTION_H
#define PLAIT_BOOTSTRAP_CONNECTION_H

#include "base/mac.h"
#include "base/wait_limit.h"
#include "bootstrap/internal_store.h"

typedef struct store_connection store_connection;

/* One request and its reply. From this and from the send and receive functions below, PLAIT_PENDING means that the
 * connection was lost. */
typedef plait_status connection_transaction(store_connection *connection, void *argument);

struct store_connection {
  int socket;
  wait_limit *limit;
  const rendezvous_uri *uri;
  const char *secret;
  uint64_t job_tag;                  /* see store_wire.h */
  connection_transaction *handshake; /* runs first on each new socket */
  bool tries_once;                   /* a connection that cannot be made, or is lost, is an error */
  char problem[400];                 /* why the store has not answered, or "" */
};

/* Waits until the handshake with the store has succeeded, and fills in the rest of *store. Its context becomes a copy
 * of model. Close the store even after an error. */
plait_status connection_open(const store_connection *model, internal_store *store);

/* Runs the transaction. If the connection is lost meanwhile, reconnects and runs it again. */
plait_status connection_transact(store_connection *connection, connection_transaction *transaction, void *argument);

/* Tries once to connect, with no handshake. PLAIT_PENDING if nobody listens. */
plait_status connection_connect(store_connection *connection);

/* Makes a TCP connection break if the other host is silent for a few seconds. A new connection then finds the store as
 * soon as it is back, even on another host, while TCP would retransmit ever more seldom or wait for a reply for ever.
 */
void connection_limit_silence(int socket);

/* These use only the connection's socket and limit. */
plait_status connection_send(store_connection *connection, const void *bytes, size_t length);
plait_status connection_receive(store_connection *connection, void *bytes, size_t length);
plait_status connection_receive_some(store_connection *connection, void *bytes, size_t capacity, size_t *length);

/* Reads a value of length bytes. If it does not fit, reads what does and closes the socket to drop the rest. */
plait_status connection_receive_value(store_connection *connection, void *value, size_t capacity, size_t length);

/* Answers the server's challenge, as store_wire.h says. *valid: the server has the same secret. */
plait_status connection_prove_secret(store_connection *connection, const digest *challenge, const char *own_purpose,
                                     const char *server_purpose, bool *valid);

#endif
