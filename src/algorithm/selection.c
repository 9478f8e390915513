/* The table of which algorithm serves which sizes and rank counts. */
#include "algorithm/selection.h"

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
    {CROWDED, ANY_RANKS, {64 * KIB, 128 * KIB, ALGORITHM_ALLREDUCE_tree}},
    {ROOMY, 4, {8 * KIB, 32 * KIB, ALGORITHM_ALLREDUCE_direct}},
    {ROOMY, 8, {2 * KIB, 32 * KIB, ALGORITHM_ALLREDUCE_direct}},
    {ROOMY, 64, {2 * KIB, 32 * KIB, ALGORITHM_ALLREDUCE_butterfly}},
    {ROOMY, ANY_RANKS, {8 * KIB, 32 * KIB, ALGORITHM_ALLREDUCE_tree}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_ALLREDUCE_sliced}},

    {EITHER, 2, {ANY_SIZE, 32 * KIB, ALGORITHM_REDUCE_direct}},
    {CROWDED, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_REDUCE_direct}},
    {EITHER, ANY_RANKS, {32 * KIB, 32 * KIB, ALGORITHM_REDUCE_direct}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_REDUCE_sliced}},

    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_REDUCE_SCATTER_direct}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_ALLGATHER_direct}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_GATHER_direct}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_SCATTER_direct}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_ALLTOALL_direct}},

    {CROWDED, ANY_RANKS, {ANY_SIZE, 128 * KIB, ALGORITHM_BROADCAST_direct}},
    {EITHER, 2, {ANY_SIZE, 32 * KIB, ALGORITHM_BROADCAST_direct}},
    {EITHER, 16, {KIB, 32 * KIB, ALGORITHM_BROADCAST_direct}},
    {EITHER, ANY_RANKS, {512 * KIB, 32 * KIB, ALGORITHM_BROADCAST_tree}},
    {EITHER, ANY_RANKS, {ANY_SIZE, 32 * KIB, ALGORITHM_BROADCAST_chain}},

    {EITHER, 2, {ANY_SIZE, KIB, ALGORITHM_BARRIER_direct}},
    {ROOMY, 8, {ANY_SIZE, KIB, ALGORITHM_BARRIER_direct}},
    {ROOMY, 64, {ANY_SIZE, KIB, ALGORITHM_BARRIER_butterfly}},
    {EITHER, ANY_RANKS, {ANY_SIZE, KIB, ALGORITHM_BARRIER_tree}},
};

void selection_init(selection *selection, const topology *topology, bool crowded, bool networked, size_t max_tile_bytes,
                    const selection_overrides *overrides) {
  (void)networked;
  int size = topology->size;
  int counts[COLLECTIVE_COUNT] = {0};
  for (const rule *rule = rules; rule < rules + sizeof rules / sizeof *rules; rule++) {
    collective collective = algorithms[rule->choice.algorithm].collective;
    choice *choices = selection->choices[collective], choice = rule->choice;
    int *count = &counts[collective];
    if (size > rule->max_ranks || rule->crowding == (crowded ? ROOMY : CROWDED) ||
        (*count > 0 && choice.max_bytes <= choices[*count - 1].max_bytes))
      continue;
    if (overrides->algorithm[collective] != ALGORITHM_COUNT)
      choice.algorithm = overrides->algorithm[collective];
    if (overrides->tile_bytes)
      choice.tile_bytes = overrides->tile_bytes;
    if (choice.tile_bytes > max_tile_bytes)
      choice.tile_bytes = max_tile_bytes;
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
