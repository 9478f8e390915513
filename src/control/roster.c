/* Gathers cards at rank 0, in a way that what earlier jobs left in the store cannot disturb.
 *
 * Rank 0 publishes a roster with a fresh challenge. Each rank answers whichever challenge it sees with an entry that
 * has a fresh nonce. Rank 0 takes only entries with its challenge, and a rank believes only a roster with its nonce. */
#include "control/roster.h"

#include "base/clock.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

/* Covers everything that ranks exchange. The heads of entries and rosters keep their layout across versions. */
enum { PROTOCOL_VERSION = 1 };

#define ROSTER_KEY "plait/roster"
#define FIRST_PAUSE 0.0002
#define LONGEST_PAUSE 0.02

typedef struct entry {
  uint32_t version;
  int32_t size;
  uint64_t challenge, nonce;
  char card[MAX_CARD_BYTES];
} entry;

typedef struct roster {
  uint32_t version;
  int32_t size;
  uint64_t challenge;
  int32_t status; /* PLAIT_PENDING while ranks are missing */
  char refusal[252];
  uint64_t nonces[]; /* 0 for a missing rank. When the status is PLAIT_OK, the cards follow. */
} roster;

typedef struct exchange {
  const plait_store *store;
  int rank, size;
  size_t card_bytes;
  patience *patience;
  double pause;
  entry own;
  roster *roster;
} exchange;

static size_t head_bytes(const exchange *exchange) {
  return sizeof(roster) + (size_t)exchange->size * sizeof(uint64_t);
}
static size_t card_offset(const exchange *exchange, int rank) {
  return head_bytes(exchange) + (size_t)rank * exchange->card_bytes;
}

static plait_status store_result(plait_status status, const char *action, const char *key) {
  if (status == PLAIT_OK || status == PLAIT_PENDING)
    return status;
  const char *cause = plait_last_error();
  return error_set(status, "the store failed to %s \"%s\": %s", action, key,
                   *cause ? cause : plait_status_name(status));
}

static plait_status set(const exchange *exchange, const char *key, const void *value, size_t length) {
  error_write("%s", "");
  plait_status status = exchange->store->set(exchange->store->context, key, value, length);
  return store_result(status == PLAIT_PENDING ? PLAIT_ERROR_SYSTEM : status, "set", key);
}

static plait_status get(const exchange *exchange, const char *key, void *value, size_t capacity, size_t *length) {
  error_write("%s", "");
  *length = 0;
  return store_result(exchange->store->get(exchange->store->context, key, value, capacity, length), "get", key);
}

static const char *entry_key(int rank, char key[32]) {
  (void)snprintf(key, 32, "plait/entry/%d", rank);
  return key;
}

static plait_status rest(exchange *exchange) {
  double pause = exchange->pause;
  exchange->pause = earlier(pause * 1.25, LONGEST_PAUSE);
  return patience_poll(exchange->patience, NULL, 0, pause);
}

static plait_status name_missing(const exchange *exchange) {
  int *missing = calloc((size_t)exchange->size, sizeof *missing), count = 0;
  if (!missing)
    return error_no_memory();
  for (int rank = 0; rank < exchange->size; rank++)
    if (!exchange->roster->nonces[rank] && rank != exchange->rank)
      missing[count++] = rank;
  text text = {0};
  text_add_ranks(&text, missing, count ? count : 1); /* with none missing, rank 0 has stalled */
  free(missing);
  return error_set(PLAIT_ERROR_TIMEOUT, "timed out after %g s: %s of %d %s not joined", exchange->patience->timeout,
                   text.chars, exchange->size, count > 1 ? "have" : "has");
}

/* Gives PLAIT_PENDING if the rank has not answered yet. */
static plait_status admit(exchange *exchange, int rank) {
  entry entry = exchange->own;
  char key[32];
  size_t length = sizeof entry;
  plait_status status = rank ? get(exchange, entry_key(rank, key), &entry, sizeof entry, &length) : PLAIT_OK;
  if (status)
    return status;
  if (length < offsetof(struct entry, card) || entry.challenge != exchange->own.challenge)
    return PLAIT_PENDING;
  exchange->roster->nonces[rank] = entry.nonce;
  if (entry.version != PROTOCOL_VERSION)
    return error_set(PLAIT_ERROR_SETTING, "rank %d speaks protocol %u and rank 0 protocol %d: use one release of plait",
                     rank, entry.version, PROTOCOL_VERSION);
  if (entry.size != exchange->size)
    return error_set(PLAIT_ERROR_SETTING, "rank %d was told that the job has %d ranks, and rank 0 that it has %d", rank,
                     entry.size, exchange->size);
  memcpy((char *)exchange->roster + card_offset(exchange, rank), entry.card, exchange->card_bytes);
  return PLAIT_OK;
}

static plait_status gather(exchange *exchange) {
  for (int present = 0, published = 0;;) {
    for (int rank = 0; rank < exchange->size; rank++) {
      plait_status status = exchange->roster->nonces[rank] ? PLAIT_PENDING : admit(exchange, rank);
      if (status != PLAIT_OK && status != PLAIT_PENDING)
        return status;
      present += status == PLAIT_OK;
    }
    if (present == exchange->size)
      return PLAIT_OK;
    plait_status status = present > published ? set(exchange, ROSTER_KEY, exchange->roster, head_bytes(exchange)) : 0;
    published = present;
    if (!status)
      status = rest(exchange);
    if (status)
      return status == PLAIT_ERROR_TIMEOUT ? name_missing(exchange) : status;
  }
}

static plait_status lead(exchange *exchange) {
  roster *roster = exchange->roster;
  exchange->own.challenge = exchange->own.nonce;
  *roster = (struct roster){PROTOCOL_VERSION, exchange->size, exchange->own.challenge, PLAIT_PENDING, ""};
  plait_status status = gather(exchange);
  roster->status = (int32_t)(status == PLAIT_ERROR_INTERRUPTED ? PLAIT_ERROR_ABORTED : status);
  if (!status)
    return set(exchange, ROSTER_KEY, roster, card_offset(exchange, exchange->size));
  text cause = {0};
  text_add(&cause, "%s", plait_last_error());
  (void)snprintf(roster->refusal, sizeof roster->refusal, "%.*s", (int)sizeof roster->refusal - 1, cause.chars);
  set(exchange, ROSTER_KEY, roster, head_bytes(exchange));
  return error_set(status, "%s", cause.chars);
}

static plait_status explain_timeout(const exchange *exchange, bool roster_seen) {
  const roster *roster = exchange->roster;
  double timeout = exchange->patience->timeout;
  if (!roster_seen)
    return error_set(PLAIT_ERROR_TIMEOUT, "timed out after %g s: rank 0 has not joined", timeout);
  if (roster->size != exchange->size)
    return error_set(PLAIT_ERROR_TIMEOUT,
                     "timed out after %g s: rank 0 has not joined this job of %d ranks; it last led one of %d", timeout,
                     exchange->size, roster->size);
  if (roster->status == PLAIT_PENDING && roster->nonces[exchange->rank] == exchange->own.nonce)
    return name_missing(exchange);
  return error_set(PLAIT_ERROR_TIMEOUT,
                   "timed out after %g s: rank 0 has not joined, or has gone on with another process as rank %d",
                   timeout, exchange->rank);
}

static plait_status follow(exchange *exchange) {
  roster *roster = exchange->roster;
  size_t capacity = card_offset(exchange, exchange->size), length;
  char key[32];
  for (bool seen = false;;) {
    plait_status status = get(exchange, ROSTER_KEY, roster, capacity, &length);
    if (status != PLAIT_OK && status != PLAIT_PENDING)
      return status;
    seen |= status == PLAIT_OK && length >= sizeof *roster; /* a hosted store goes when rank 0 gives up */
    bool listed = seen && exchange->rank < roster->size && roster->nonces[exchange->rank] == exchange->own.nonce;
    if (listed && roster->status == PLAIT_OK && length == capacity)
      return PLAIT_OK;
    if (listed && roster->status > PLAIT_PENDING)
      return error_set((plait_status)roster->status, "rank 0 reports: %.*s", (int)sizeof roster->refusal,
                       roster->refusal);
    status = PLAIT_OK;
    if (seen && roster->challenge != exchange->own.challenge) {
      exchange->own.challenge = roster->challenge;
      exchange->pause = FIRST_PAUSE;
      status = set(exchange, entry_key(exchange->rank, key), &exchange->own, sizeof exchange->own);
    }
    if (!status)
      status = rest(exchange);
    if (status)
      return status == PLAIT_ERROR_TIMEOUT ? explain_timeout(exchange, seen) : status;
  }
}

plait_status roster_exchange(const plait_store *store, int rank, int size, const void *own_card, size_t card_bytes,
                             void *cards, patience *patience) {
  exchange exchange = {store, rank, size, card_bytes, patience, FIRST_PAUSE, {PROTOCOL_VERSION, size, 0, 0, ""}, NULL};
  if (getrandom(&exchange.own.nonce, sizeof exchange.own.nonce, 0) < 0)
    return error_from_errno("get random bytes");
  exchange.own.nonce |= 1;
  memcpy(exchange.own.card, own_card, card_bytes);
  exchange.roster = calloc(1, card_offset(&exchange, size));
  if (!exchange.roster)
    return error_no_memory();
  plait_status status = rank == 0 ? lead(&exchange) : follow(&exchange);
  if (!status)
    memcpy(cards, (char *)exchange.roster + card_offset(&exchange, 0), (size_t)size * card_bytes);
  free(exchange.roster);
  return status;
}
