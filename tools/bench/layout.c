/* Works out the blocks of even and uneven collectives, and of messages. */
#include "bench/layout.h"

#include "cli/cli.h"

#include <stdlib.h>

layout layout_create(int ranks) {
  size_t room = (size_t)ranks;
  return (layout){.in_counts = allocate(room, sizeof(size_t)),
                  .out_counts = allocate(room, sizeof(size_t)),
                  .sources = allocate(room, sizeof(int)),
                  .positions = allocate(room, sizeof(size_t)),
                  .targets = allocate(room, sizeof(int))};
}

void layout_destroy(layout *self) {
  free(self->in_counts);
  free(self->out_counts);
  free(self->sources);
  free(self->positions);
  free(self->targets);
}

static size_t sum(const size_t *counts, int length) {
  size_t total = 0;
  for (int i = 0; i < length; i++)
    total += counts[i];
  return total;
}

static void fill_messages(layout *self, const collective *collective, const routes *routes, plait_group *group,
                          size_t elements) {
  int rank = plait_rank(group), ranks = plait_size(group);
  self->total = self->count = self->in_count = elements;
  self->blocks = self->target_count = 0;
  for (int peer = 0; peer < ranks; peer++) {
    if (collective->sends(routes, ranks, rank, peer))
      self->targets[self->target_count++] = peer;
    if (collective->sends(routes, ranks, peer, rank)) {
      self->sources[self->blocks] = peer;
      self->positions[self->blocks] = 0;
      self->out_counts[self->blocks++] = elements;
    }
  }
}

static void transpose(plait_group *group, const size_t *own, size_t *others) {
  require(plait_alltoall(group, own, others, sizeof *own, PLAIT_U8, NULL));
}

/* In an all-to-all each rank may have been given a split of its own, so the other side is learnt from the peers. */
static void exchange_splits(layout *self, const routes *routes, plait_group *group) {
  int ranks = plait_size(group);
  if (routes->out_split.count && !routes->in_split.count)
    transpose(group, routes->out_split.items, self->in_counts);
  transpose(group, self->in_counts, self->out_counts);
  for (size_t peer = 0; peer < routes->out_split.count; peer++)
    if (routes->out_split.items[peer] != self->out_counts[peer])
      refuse("rank %d's --out-split expects %zu elements from rank %zu, whose --in-split sends it %zu: give only one "
             "of these flags, and the other follows",
             plait_rank(group), routes->out_split.items[peer], peer, self->out_counts[peer]);
  self->in_count = 0;
  for (int peer = 0; peer < ranks; peer++) {
    self->positions[peer] = self->in_count;
    self->in_count += self->in_counts[peer];
  }
  transpose(group, self->positions, self->positions);
}

/* Of an alltoallv, for the rank that is so far ahead of this one. */
static size_t unequal_block(const routes *routes, size_t elements, size_t ranks, size_t distance) {
  if (routes->has_empty_block)
    return distance == 1 ? 0 : elements / (ranks - 1) + (distance ? 0 : elements % (ranks - 1));
  double weight = 1 - routes->spread + routes->spread * 2 * (double)distance / (double)(ranks - 1);
  return (size_t)(weight * (double)elements) / ranks;
}

static void fill_blocks(layout *self, const collective *collective, const routes *routes, plait_group *group,
                        size_t elements) {
  int rank = plait_rank(group), ranks = plait_size(group);
  bool in_blocks = collective->in & PER_RANK, out_blocks = collective->out & PER_RANK;
  const list *split = routes->in_split.count ? &routes->in_split : &routes->out_split;
  bool follows_split = collective->uneven && split->count;
  int shares = in_blocks || out_blocks ? ranks : 1;
  bool is_unequal = collective->uneven && in_blocks && out_blocks && ranks > 1;
  for (int peer = 0; peer < ranks; peer++)
    self->in_counts[peer] =
        follows_split ? split->items[peer]
        : is_unequal  ? unequal_block(routes, elements, (size_t)ranks, (size_t)((peer - rank + ranks) % ranks))
                      : elements / (size_t)shares;
  size_t own = self->in_counts[rank];
  self->total = sum(self->in_counts, shares);
  self->count = self->total / (size_t)shares;
  self->own_offset = sum(self->in_counts, rank);
  self->in_count = in_blocks ? self->total : own;
  self->blocks = out_blocks ? ranks : 1;
  self->target_count = 0;
  for (int block = 0; block < self->blocks; block++) {
    self->out_counts[block] = out_blocks ? self->in_counts[block] : own;
    self->sources[block] = out_blocks ? block : routes->root;
    self->positions[block] = in_blocks ? self->own_offset : 0;
  }
  if (collective->uneven && in_blocks && out_blocks)
    exchange_splits(self, routes, group);
}

void layout_fill(layout *self, const collective *collective, const routes *routes, plait_group *group,
                 size_t elements) {
  (collective->sends ? fill_messages : fill_blocks)(self, collective, routes, group, elements);
  self->out_count = sum(self->out_counts, self->blocks);
}
