/* Chooses a call's algorithm and tile, only from facts on which all ranks agree. */
#ifndef PLAIT_ALGORITHM_SELECTION_H
#define PLAIT_ALGORITHM_SELECTION_H

#include "algorithm/algorithm.h"

typedef struct choice {
  size_t max_bytes;
  size_t tile_bytes;
  algorithm_id algorithm;
} choice;

/* What the user has imposed. */
typedef struct selection_overrides {
  algorithm_id algorithm[COLLECTIVE_COUNT]; /* ALGORITHM_COUNT: none */
  size_t tile_bytes;                        /* 0: none */
} selection_overrides;

enum { SELECTION_MAX_CHOICES = 4 };

/* The choices for one group, by rising size. */
typedef struct selection {
  choice choices[COLLECTIVE_COUNT][SELECTION_MAX_CHOICES];
} selection;

/* Reads a list such as "allreduce=tree, broadcast=chain" into overrides->algorithm. */
plait_status selection_parse(const char *text, selection_overrides *overrides);

/* crowded: some host's ranks outnumber its CPUs. networked: some of this group's links are TCP, on one host too. No
 * tile exceeds max_tile_bytes. An imposed algorithm applies only to the groups and calls that it fits. */
void selection_init(selection *selection, const topology *topology, bool crowded, bool networked, size_t max_tile_bytes,
                    const selection_overrides *overrides);

/* bytes is the size of the whole buffer or of one rank's block, and SIZE_MAX for uneven calls. */
static inline const choice *selection_choose(const selection *selection, collective collective, size_t bytes) {
  const choice *choice = selection->choices[collective];
  while (bytes > choice->max_bytes)
    choice++;
  return choice;
}

#endif
