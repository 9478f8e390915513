/* The table of which algorithm serves which sizes and rank counts. */
#include "algorithm/selection.h"

#include "algorithm/site.h"
#include "base/error.h"
#include "base/text.h"

#include <limits.h>
#include <plait/info.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

typedef enum crowding { EITHER, ROOMY, CROWDED } crowding;

typedef struct rule {
  crowding crowding;
  int max_ranks;
  choice choice;
} rule;

#define KIB ((size_t)1024)
#define ANY_SIZE SIZE_MAX
#define ANY_RANKS INT_MAX

/* A call takes the first rule of its collective that admits it. */
static const rule rules[] = {
    {EITHER, 2, {32 * KIB, 32 * KIB, ALGORITHM_ALLREDUCE_direct}},
    {CROWDED, 8, {512, 32 * KIB, ALGORITHM_ALLREDUCE_direct}},
    {CROWDED, ANY_RANKS, {128 * KIB, 128 * KIB, ALGORITHM_ALLREDUCE_tree}},
    {ROOMY, 4, {8 * KIB, 32 * KIB, ALGORITHM_ALLREDUCE_direct}},
    {ROOMY, 8, {2 * KIB, 32 * KIB, ALGORITHM_ALLREDUCE_direct}},
    {ROOMY, 64, {2 * KIB, 32 * KIB, ALGORITHM_ALLREDUCE_butterfly}},
    {ROOMY, ANY_RANKS, {8 * KIB, 32 * KIB, ALGORITHM_ALLREDUCE_tree}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_ALLREDUCE_sliced}},

    {EITHER, 2, {ANY_SIZE, 128 * KIB, ALGORITHM_REDUCE_direct}},
    {CROWDED, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_REDUCE_direct}},
    {EITHER, ANY_RANKS, {32 * KIB, 32 * KIB, ALGORITHM_REDUCE_direct}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_REDUCE_sliced}},

    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_REDUCE_SCATTER_direct}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_ALLGATHER_direct}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_GATHER_direct}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_SCATTER_direct}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_ALLTOALL_direct}},

    {CROWDED, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_BROADCAST_direct}},
    {EITHER, 2, {128 * KIB, 32 * KIB, ALGORITHM_BROADCAST_direct}},
    {EITHER, 2, {ANY_SIZE, 128 * KIB, ALGORITHM_BROADCAST_direct}},
    {EITHER, 16, {KIB, 32 * KIB, ALGORITHM_BROADCAST_direct}},
    {EITHER, ANY_RANKS, {512 * KIB, 32 * KIB, ALGORITHM_BROADCAST_tree}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_BROADCAST_chain}},

    {EITHER, 2, {ANY_SIZE, KIB, ALGORITHM_BARRIER_direct}},
    {ROOMY, 8, {ANY_SIZE, KIB, ALGORITHM_BARRIER_direct}},
    {ROOMY, 64, {ANY_SIZE, KIB, ALGORITHM_BARRIER_butterfly}},
    {EITHER, ANY_RANKS, {ANY_SIZE, KIB, ALGORITHM_BARRIER_tree}},
};

/* Likewise for groups with TCP links. Here max_ranks counts sites. */
static const rule network_rules[] = {
    {EITHER, 2, {128 * KIB, 256 * KIB, ALGORITHM_ALLREDUCE_direct}},
    {EITHER, 16, {32 * KIB, 128 * KIB, ALGORITHM_ALLREDUCE_doubling}},
    {EITHER, ANY_RANKS, {256 * KIB, 128 * KIB, ALGORITHM_ALLREDUCE_doubling}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 256 * KIB, ALGORITHM_ALLREDUCE_striped}},

    {EITHER, 2, {ANY_SIZE, 256 * KIB, ALGORITHM_REDUCE_direct}},
    {EITHER, ANY_RANKS, {256 * KIB, 128 * KIB, ALGORITHM_REDUCE_tree}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 256 * KIB, ALGORITHM_REDUCE_striped}},

    {EITHER, 3, {ANY_SIZE, 256 * KIB, ALGORITHM_REDUCE_SCATTER_direct}},
    {EITHER, ANY_RANKS, {2 * KIB, 256 * KIB, ALGORITHM_REDUCE_SCATTER_halving}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 256 * KIB, ALGORITHM_REDUCE_SCATTER_relayed}},

    {EITHER, ANY_RANKS, {8 * KIB, 256 * KIB, ALGORITHM_ALLGATHER_doubling}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 256 * KIB, ALGORITHM_ALLGATHER_relayed}},

    {EITHER, ANY_RANKS, {2 * KIB, 256 * KIB, ALGORITHM_GATHER_tree}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 256 * KIB, ALGORITHM_GATHER_direct}},

    {EITHER, ANY_RANKS, {2 * KIB, 256 * KIB, ALGORITHM_SCATTER_tree}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 256 * KIB, ALGORITHM_SCATTER_direct}},

    {EITHER, ANY_RANKS, {KIB, 256 * KIB, ALGORITHM_ALLTOALL_doubling}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 256 * KIB, ALGORITHM_ALLTOALL_direct}},

    {EITHER, 2, {ANY_SIZE, 256 * KIB, ALGORITHM_BROADCAST_chain}},
    {EITHER, 16, {256 * KIB, 64 * KIB, ALGORITHM_BROADCAST_tree}},
    {EITHER, 16, {ANY_SIZE, 128 * KIB, ALGORITHM_BROADCAST_chain}},
    {EITHER, 256, {4096 * KIB, 64 * KIB, ALGORITHM_BROADCAST_tree}},
    {EITHER, 256, {ANY_SIZE, 64 * KIB, ALGORITHM_BROADCAST_chain}},
    {EITHER, ANY_RANKS, {65536 * KIB, 64 * KIB, ALGORITHM_BROADCAST_tree}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 64 * KIB, ALGORITHM_BROADCAST_chain}},

    {EITHER, ANY_RANKS, {ANY_SIZE, KIB, ALGORITHM_BARRIER_doubling}},
};

enum { WIDEST_ELEMENT_BYTES = 16, WIDEST_PARTIAL_GROWTH = 4 };

/* Lowers max_bytes to what the algorithm can serve in this group. False if that is nothing. */
static bool narrow_to_fit(choice *choice, const topology *topology) {
  const algorithm *algorithm = &algorithms[choice->algorithm];
  if (algorithm->fit != FITS_PACKED)
    return algorithm->fit == FITS_ALL || is_flat(topology);
  size_t share = choice->tile_bytes / (size_t)topology->size;
  size_t most = collectives[algorithm->collective].reduces ? share / WIDEST_PARTIAL_GROWTH : share;
  if (choice->max_bytes > most)
    choice->max_bytes = most;
  return share >= WIDEST_ELEMENT_BYTES;
}

void selection_init(selection *selection, const topology *topology, bool crowded, bool networked, size_t max_tile_bytes,
                    const selection_overrides *overrides) {
  networked |= topology->host_count > 1;
  const rule *table = networked ? network_rules : rules;
  const rule *end = table + (networked ? sizeof network_rules : sizeof rules) / sizeof *table;
  int counts[COLLECTIVE_COUNT] = {0};
  /* Imposed algorithms take what they fit, with the tiles of the rules. The rules' own algorithms take the rest. */
  for (int imposing = 1; imposing >= 0; imposing--)
    for (const rule *rule = table; rule < end; rule++) {
      collective collective = algorithms[rule->choice.algorithm].collective;
      choice *choices = selection->choices[collective], choice = rule->choice;
      int *count = &counts[collective];
      if (site_count(topology) > rule->max_ranks || rule->crowding == (crowded ? ROOMY : CROWDED))
        continue;
      if (imposing)
        choice.algorithm = overrides->algorithm[collective];
      if (overrides->tile_bytes)
        choice.tile_bytes = overrides->tile_bytes;
      if (choice.tile_bytes > max_tile_bytes)
        choice.tile_bytes = max_tile_bytes;
      if (choice.algorithm != ALGORITHM_COUNT && narrow_to_fit(&choice, topology) &&
          (*count == 0 || choice.max_bytes > choices[*count - 1].max_bytes))
        choices[(*count)++] = choice;
    }
}

static char full_names[ALGORITHM_COUNT][32];

static void compose_full_names(void) {
  for (int id = 0; id < ALGORITHM_COUNT; id++)
    (void)snprintf(full_names[id], sizeof full_names[id], "%s=%s", collectives[algorithms[id].collective].name,
                   algorithms[id].name);
}

const char *plait_algorithm_name(int index) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, compose_full_names);
  return index >= 0 && index < ALGORITHM_COUNT ? full_names[index] : NULL;
}

plait_status selection_parse(const char *text, selection_overrides *overrides) {
  for (int collective = 0; collective < COLLECTIVE_COUNT; collective++)
    overrides->algorithm[collective] = ALGORITHM_COUNT;
  for (const char *item = text; *item; item += *item == ',') {
    size_t length = strcspn(item, ",");
    if (!text_means(item, length, "") && !text_means(item, length, "auto")) {
      int id;
      plait_status status = text_choose(item, length, plait_algorithm_name, &id);
      if (status)
        return status;
      algorithm_id *chosen = &overrides->algorithm[algorithms[id].collective];
      if (*chosen != ALGORITHM_COUNT && *chosen != (algorithm_id)id)
        return error_set(PLAIT_ERROR_SETTING, "%s contradicts %s", full_names[id], full_names[*chosen]);
      *chosen = (algorithm_id)id;
    }
    item += length;
  }
  return PLAIT_OK;
}
