/* An all-gather through a key-value store: every rank gets every rank's record. allgather_wire.h has the protocol. */
#ifndef PLAIT_BOOTSTRAP_ALLGATHER_H
#define PLAIT_BOOTSTRAP_ALLGATHER_H

#include "bootstrap/identity.h"
#include "bootstrap/relay.h"
#include "bootstrap/rendezvous.h"

enum {
  ALLGATHER_KEY_BYTES = 44,
  ALLGATHER_RECORD_BYTES = MAX_RECORD_BYTES + 128,
  ALLGATHER_ENTRY_BYTES = 48 + sizeof(process_identity) + ALLGATHER_RECORD_BYTES,
  ALLGATHER_KEYS_PER_RANK = 8, /* at most */
};

/* One rank's state for all the rounds of one start-up. */
typedef struct store_allgather {
  const plait_store *store;
  table_relay *relay;
  bool exclusive; /* the store is new, so it holds no keys of earlier jobs */
  int rank, size;
  wait_limit *limit;
  process_identity identity;
  uint64_t host;                   /* equal for ranks that can reach each other's Unix sockets */
  const atomic_int *refused_ranks; /* as in internal_store; NULL unless this rank hosts the store */
  /* The rest starts as zeros. */
  int round;                  /* the number of rounds so far */
  uint64_t nonce, root_nonce; /* this rank's, and that of the rank 0 that it has last answered */
  uint64_t challenge;         /* of the first round's latest roll call */
  bool is_on_one_host;        /* the first round has proved that; the same on all ranks */
  uint64_t news;              /* the value of NEWS_KEY, as this rank has last published or read it */
} store_allgather;

/* Fills records with every rank's record, in rank order. */
plait_status allgather_exchange(store_allgather *allgather, const void *own_record, size_t record_bytes, void *records);

/* The longest pause between two of a waiting rank's polls. */
double allgather_longest_pause(int size);

/* Call one of these after the last exchange, because a store may end with the rank that hosts it. With the first, rank
 * 0 returns only when no rank needs the store any more. With the second, that holds for every rank. */
plait_status allgather_release_to_rank_0(store_allgather *allgather);
plait_status allgather_release_to_all(store_allgather *allgather);

#endif
