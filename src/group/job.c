/* Start-up: ranks swap cards through a store, connect, and start their engines. */
#include "base/process.h"
#include "control/host.h"
#include "control/hosted_store.h"
#include "control/roster.h"
#include "group/configuration.h"
#include "link/shm/shm.h"
#include "memory/heap.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct card {
  whereabouts whereabouts;
  shm_address address;
  selection_overrides overrides;
} card;

_Static_assert(sizeof(card) <= MAX_CARD_BYTES, "a card fits in a roster's entry");

/* Everything by rank. */
typedef struct start_up {
  const configuration *configuration;
  int rank, size, heap;
  patience patience;
  card *cards;
  whereabouts *whereabouts;
  shm_address *addresses;
  link_end **links;
  peer_options *peers;
} start_up;

static plait_status swap_cards(start_up *start, const card *own) {
  const plait_options *options = &start->configuration->options;
  if (start->size == 1) {
    start->cards[0] = *own;
    return PLAIT_OK;
  }
  plait_store hosted;
  plait_status status =
      options->store ? PLAIT_OK : hosted_store_open(options->rendezvous, start->rank, &start->patience, &hosted);
  if (status)
    return status;
  status = roster_exchange(options->store ? options->store : &hosted, start->rank, start->size, own, sizeof *own,
                           start->cards, &start->patience);
  if (!options->store)
    hosted_store_close(&hosted, start->rank);
  return status;
}

static plait_status read_cards(start_up *start) {
  for (int rank = 0; rank < start->size; rank++) {
    const card *card = &start->cards[rank];
    const whereabouts *where = &card->whereabouts;
    start->whereabouts[rank] = *where;
    start->addresses[rank] = card->address;
    (void)snprintf(start->peers[rank].label, PEER_LABEL_BYTES, "host %.64s, pid %d", where->host_name, where->pid);
    if (where->machine != start->cards[0].whereabouts.machine)
      return error_set(PLAIT_ERROR_UNSUPPORTED,
                       "rank 0 (%s) and rank %d (%s) are on different hosts or in different network namespaces; all "
                       "ranks of a job must share one",
                       start->peers[0].label, rank, start->peers[rank].label);
    plait_status status = configuration_compare(&start->cards[0].overrides, &card->overrides, rank);
    if (status)
      return status;
  }
  return PLAIT_OK;
}

static plait_status connect_all(start_up *start) {
  card own;
  memset(&own, 0, sizeof own);
  whereabouts_find(&own.whereabouts);
  own.overrides = start->configuration->overrides;
  int listener = -1;
  plait_status status = shm_listen(&own.address, &listener);
  if (!status)
    status = swap_cards(start, &own);
  if (!status)
    status = read_cards(start);
  if (!status)
    status =
        shm_connect(listener, start->heap, start->rank, start->size, start->addresses, &start->patience, start->links);
  descriptor_close(&listener);
  for (int rank = 0; rank < start->size; rank++) {
    start->peers[rank].link = start->links[rank];
    if (status && start->links[rank])
      start->links[rank]->class->close(start->links[rank]);
  }
  return status;
}

static plait_status start_engine(start_up *start, job *job) {
  const plait_options *options = &start->configuration->options;
  plait_status status = connect_all(start);
  if (status)
    return status;
  job->crowded = whereabouts_crowded(start->whereabouts, start->size);
  job->max_tile_bytes = start->links[0]->slot_bytes;
  engine_options engine = {start->configuration->kernels, options->spin, job->crowded, (size_t)options->cache_bypass,
                           start->patience.interrupter};
  return engine_create(&engine, start->peers, start->size, &job->engine);
}

static plait_status join(const configuration *configuration, job *job) {
  const plait_options *options = &configuration->options;
  size_t size = (size_t)options->size;
  start_up start = {configuration,
                    options->rank,
                    options->size,
                    -1,
                    patience_start(options->timeout, (interrupter){options->interrupted, options->interrupted_context}),
                    calloc(size, sizeof(card)),
                    calloc(size, sizeof(whereabouts)),
                    calloc(size, sizeof(shm_address)),
                    calloc(size, sizeof(link_end *)),
                    calloc(size, sizeof(peer_options))};
  plait_status status = start.cards && start.whereabouts && start.addresses && start.links && start.peers
                            ? heap_retain(&start.heap)
                            : error_no_memory();
  if (!status && (status = start_engine(&start, job)))
    heap_release();
  free(start.cards);
  free(start.whereabouts);
  free(start.addresses);
  free(start.links);
  free(start.peers);
  return status;
}

void job_destroy(job *job, double deadline) {
  engine_destroy(job->engine, deadline);
  heap_release();
  free(job);
}

static plait_status create_world(const configuration *configuration, plait_group **world) {
  const plait_options *options = &configuration->options;
  job *job = calloc(1, sizeof *job);
  int *members = calloc((size_t)options->size, sizeof *members);
  plait_status status = job && members ? join(configuration, job) : error_no_memory();
  if (status) {
    free(job);
    free(members);
    return status;
  }
  job->overrides = configuration->overrides;
  job->linger = options->linger;
  list_init(&job->groups);
  for (int rank = 0; rank < options->size; rank++)
    members[rank] = rank;
  status = group_create(job, 1, options->name ? options->name : "world", members, options->size, options->rank,
                        options->timeout, world);
  if (status)
    job_destroy(job, 0);
  return status;
}

plait_status plait_init(const plait_options *options, plait_group **world) {
  if (!world)
    return error_set(PLAIT_ERROR_ARGUMENT, "plait_init: world is NULL; pass the address of a handle");
  *world = NULL;
  configuration configuration;
  plait_status status = configuration_read(options, &configuration);
  if (!status)
    status = create_world(&configuration, world);
  return status ? error_set(status, "plait_init: %s", plait_last_error()) : PLAIT_OK;
}
