/* The stores that plait hosts or connects to by itself, when the caller gives none. */
#ifndef PLAIT_BOOTSTRAP_INTERNAL_STORE_H
#define PLAIT_BOOTSTRAP_INTERNAL_STORE_H

#include "base/text.h"
#include "base/wait_limit.h"
#include "bootstrap/uri.h"

#include <plait/group.h>
#include <stdatomic.h>

typedef struct internal_store {
  plait_store store;
  address source_address;          /* this side's address, if the store is reached over TCP */
  const atomic_int *refused_ranks; /* a server counts the clients that it has refused and that had its job tag */
  /* Adds to a timeout's message what the store knows about the cause. */
  void (*explain)(void *context, text *message);
  /* NULL if there is nothing to close. A server first lets its clients read its last values: it stays until they have
   * disconnected, or for at most drain_seconds. */
  void (*close)(void *context, double drain_seconds);
} internal_store;

static inline void internal_store_close(internal_store *store, double drain_seconds) {
  if (store->close)
    store->close(store->store.context, drain_seconds);
  store->close = NULL;
}

/* For all stores below, uri and secret must outlive the store. secret may be NULL. */

typedef struct store_server_options {
  const rendezvous_uri *uri;
  const char *secret;
  int clients;       /* how many are expected */
  int listener;      /* a socket that the server takes over even if it fails, or -1 to listen at uri */
  bool is_read_only; /* for the clients */
  uint64_t job_tag;  /* see store_wire.h */
} store_server_options;

/* Rank 0 serves the hosted store during start-up. On a Unix socket it accepts only its own user, and on a TCP port only
 * clients that know the secret. */
plait_status store_server_open(const store_server_options *options, internal_store *store);

/* The first keeps trying to connect, also after the connection has broken. With the second, that is an error. */
plait_status store_client_open(const rendezvous_uri *uri, const char *secret, uint64_t job_tag, wait_limit *limit,
                               internal_store *store);
plait_status store_client_try(const rendezvous_uri *uri, const char *secret, wait_limit *limit, internal_store *store);

/* The c10d TCPStore of torchrun's agent. */
plait_status agent_store_open(const rendezvous_uri *uri, wait_limit *limit, internal_store *store);

#endif
