/* How the ranks of a test find one another: the one place that knows the rendezvous, and a store of the test's own. */
#include "board.h"
#include "topology.h"
#include <stdio.h>
#include <string.h>

/* Far beyond PATIENCE, so that a timeout cannot pass for a prompt error, and within the watchdog's limit. */
#define TIMEOUT 60

plait_options job_options(void) {
  static _Thread_local char rendezvous[64];
  static _Thread_local int jobs;
  snprintf(rendezvous, sizeof rendezvous, "local:%sx%d", the_board->token, jobs++);
  plait_options options = PLAIT_OPTIONS_INIT;
  options.rank = me.rank;
  options.size = me.size;
  options.rendezvous = rendezvous;
  options.timeout = TIMEOUT;
  apply_topology(&options);
  return options;
}

static plait_status set_value(void *context, const char *key, const void *value, size_t length) {
  store_state *store = context;
  CHECK(me.rank >= 0); /* On a thread of plait's own it would be -1. */
  CHECK(strncmp(key, "plait/", strlen("plait/")) == 0);
  int index = store->count++;
  CHECK(index < MOST_ENTRIES);
  store_entry *entry = &store->entries[index];
  CHECK(strlen(key) < sizeof entry->key && length <= sizeof entry->value);
  memcpy(entry->key, key, strlen(key) + 1);
  memcpy(entry->value, value, length);
  entry->length = length;
  store->written[index] = true;
  return PLAIT_OK;
}

static plait_status get_value(void *context, const char *key, void *value, size_t capacity, size_t *length) {
  store_state *store = context;
  CHECK(me.rank >= 0);
  for (int index = store->count - 1; index >= 0; index--) {
    const store_entry *entry = &store->entries[index];
    if (store->written[index] && strcmp(entry->key, key) == 0) {
      memcpy(value, entry->value, entry->length < capacity ? entry->length : capacity);
      *length = entry->length;
      return PLAIT_OK;
    }
  }
  return PLAIT_PENDING;
}

plait_options store_options(void) {
  static _Thread_local plait_store store;
  store = (plait_store){sizeof store, &the_board->store, set_value, get_value};
  plait_options options = job_options();
  options.rendezvous = NULL;
  options.store = &store;
  return options;
}

void join(const plait_options *options) {
  leave();
  CHECK_OK(plait_init(options, &me.world));
  CHECK_EQUAL(plait_rank(me.world), me.rank);
  CHECK_EQUAL(plait_size(me.world), me.size);
}

void leave(void) {
  if (me.world)
    CHECK_OK(plait_finalize(me.world));
  me.world = NULL;
}

plait_group *copy_of_world(const char *name) {
  int ranks[MOST_RANKS];
  for (int rank = 0; rank < me.size; rank++)
    ranks[rank] = rank;
  plait_group_options options = PLAIT_GROUP_OPTIONS_INIT;
  options.name = name;
  plait_group *group = NULL;
  CHECK_OK(plait_group_from_ranks(me.world, ranks, me.size, &options, &group));
  return group;
}

void join_over(const char *topology) {
  use_topology(topology);
  plait_options options = job_options();
  join(&options);
}
