/* Chooses where the ranks meet, and swaps their cards there. */
#include "control/rendezvous.h"

#include "base/error.h"
#include "base/socket.h"
#include "control/hosted_store.h"
#include "control/roster.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define REFUSE(...) error_set(PLAIT_ERROR_SETTING, __VA_ARGS__)

struct rendezvous {
  int rank, size, exchanges;
  patience *patience;
  bool hosted;
  plait_store store;
  digest secret;
};

static plait_status check_place_in_job(plait_options *options) {
  if (options->rank < 0 && options->size <= 1 && !options->store) {
    options->rank = 0;
    options->size = options->size < 0 ? 1 : options->size;
  }
  if (options->rank < 0 || options->size < 0)
    return REFUSE("%s is not set, as a variable or an option; a job needs both PLAIT_RANK and PLAIT_SIZE",
                  options->rank < 0 ? "PLAIT_RANK" : "PLAIT_SIZE");
  if (options->size < 1 || options->size > MAX_RANKS)
    return REFUSE("PLAIT_SIZE: %d is not from 1 to %d", options->size, MAX_RANKS);
  if (options->rank >= options->size)
    return REFUSE("PLAIT_RANK: %d is not from 0 to %d, in a job of %d", options->rank, options->size - 1,
                  options->size);
  if (options->store && (!options->store->set || !options->store->get))
    return error_set(PLAIT_ERROR_ARGUMENT, "the store's %s function is NULL", options->store->set ? "get" : "set");
  if (options->store)
    return PLAIT_OK;
  if (!options->rendezvous && options->size > 1)
    return REFUSE("a job of %d ranks needs a store or PLAIT_RENDEZVOUS; `plait run` provides one", options->size);
  char name[SOCKET_NAME_BYTES];
  return options->rendezvous ? hosted_store_name(options->rendezvous, name) : PLAIT_OK;
}

plait_status rendezvous_check(const plait_options *options) {
  plait_options copy = *options;
  return check_place_in_job(&copy);
}

plait_status rendezvous_open(plait_options *options, patience *patience, rendezvous **opened) {
  *opened = NULL;
  plait_status status = check_place_in_job(options);
  if (status)
    return status;
  rendezvous *self = malloc(sizeof *self);
  if (!self)
    return error_no_memory();
  *self =
      (rendezvous){options->rank, options->size, .patience = patience, .hosted = !options->store && options->size > 1};
  if (options->store)
    self->store = *options->store;
  if (getentropy(&self->secret, sizeof self->secret))
    status = error_from_errno("get random bytes");
  else if (self->hosted)
    status = hosted_store_open(options->rendezvous, self->rank, patience, &self->store);
  if (status)
    free(self);
  else
    *opened = self;
  return status;
}

/* Each exchange has keys of its own. */
static plait_status set(void *context, const char *key, const void *value, size_t length) {
  rendezvous *self = context;
  char own[60];
  (void)snprintf(own, sizeof own, "%s/%d", key, self->exchanges);
  return self->store.set(self->store.context, own, value, length);
}

static plait_status get(void *context, const char *key, void *value, size_t capacity, size_t *length) {
  rendezvous *self = context;
  char own[60];
  (void)snprintf(own, sizeof own, "%s/%d", key, self->exchanges);
  return self->store.get(self->store.context, own, value, capacity, length);
}

static plait_status exchange(rendezvous *self, const void *own_card, size_t card_bytes, void *cards) {
  self->exchanges++;
  return roster_exchange(&(plait_store){self, set, get}, self->rank, self->size, own_card, card_bytes, cards,
                         self->patience);
}

static plait_status agree_on_secret(rendezvous *self) {
  digest *secrets = calloc((size_t)self->size, sizeof *secrets);
  plait_status status = secrets ? exchange(self, &self->secret, sizeof *secrets, secrets) : error_no_memory();
  if (!status)
    self->secret = secrets[0];
  free(secrets);
  return status;
}

plait_status rendezvous_exchange(rendezvous *self, const void *own_card, size_t card_bytes, void *cards) {
  if (self->size == 1) {
    memcpy(cards, own_card, card_bytes);
    return PLAIT_OK;
  }
  plait_status status = self->exchanges ? PLAIT_OK : agree_on_secret(self);
  return status ? status : exchange(self, own_card, card_bytes, cards);
}

plait_status rendezvous_secret(rendezvous *self, digest *secret) {
  *secret = self->secret;
  return PLAIT_OK;
}

plait_status rendezvous_addresses(rendezvous *self, address_list *addresses) {
  (void)self;
  *addresses = (address_list){1, {{.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}}}};
  return PLAIT_OK;
}

void rendezvous_close(rendezvous *self) {
  if (self && self->hosted)
    hosted_store_close(&self->store, self->rank);
  free(self);
}
