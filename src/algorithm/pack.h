/* Steps that carry the blocks of several sites in one tile. */
#ifndef PLAIT_ALGORITHM_PACK_H
#define PLAIT_ALGORITHM_PACK_H

#include "algorithm/pattern.h"

/* The blocks of the ranks of count sites, stride apart from first on and wrapping round. That of rank r lies r places
 * after shelf. */
typedef struct bundle {
  operand shelf;
  int first, count, stride;
} bundle;

static inline operand on_shelf(operand shelf, int rank) { return (operand){shelf.place, shelf.index + rank}; }

static inline int bundle_site(const plan *plan, bundle bundle, int index) {
  return (bundle.first + index * bundle.stride) % site_count(plan->role.topology);
}

/* name is plan_from or plan_to. */
static inline void plan_name_bundle(plan *plan, bundle bundle, void name(struct plan *, operand)) {
  for (int i = 0; i < bundle.count; i++)
    for (int site = bundle_site(plan, bundle, i), seat = 0; seat < site_size(plan, site); seat++)
      name(plan, on_shelf(bundle.shelf, site_rank(plan, site, seat)));
}

static inline unsigned bundle_flags(const plan *plan) {
  return plan->uses_partials ? STEP_TAKES_PARTIALS | STEP_GIVES_PARTIALS : 0;
}

/* Leaves the step open for its peers. */
static inline void plan_pack(plan *plan, operand extent, bundle bundle) {
  plan_step(plan, extent, STEP_PACKS | bundle_flags(plan));
  plan_name_bundle(plan, bundle, plan_from);
}

static inline void plan_unpack(plan *plan, operand extent, operand peer, bundle bundle) {
  plan_step(plan, extent, STEP_UNPACKS | bundle_flags(plan));
  plan_from(plan, peer);
  plan_name_bundle(plan, bundle, plan_to);
}

/* A leader puts the input of each rank of its site on the shelf. The others send theirs. */
static inline void plan_gather_on_site(plan *plan, operand shelf) {
  rank_map site = map_site(plan);
  if (site.own != site.top)
    plan_copy(plan, input_block(0), 0, input_block(0), member(plan, site, site.top));
  for (int seat = 0; site.own == site.top && seat < site.size; seat++) {
    operand peer = member(plan, site, seat);
    plan_copy(plan, input_block(0), 0, seat == site.own ? input_block(0) : peer, on_shelf(shelf, peer.index));
  }
}

/* The other way, into the outputs. flags says what the leader does to each block. */
static inline void plan_scatter_on_site(plan *plan, operand shelf, unsigned flags) {
  rank_map site = map_site(plan);
  if (site.own != site.top)
    plan_copy(plan, output_block(0), 0, member(plan, site, site.top), output_block(0));
  for (int distance = 1; site.own == site.top && distance <= site.size; distance++) {
    operand peer = member(plan, site, (site.own + distance) % site.size);
    plan_copy(plan, output_block(0), flags, on_shelf(shelf, peer.index),
              distance == site.size ? output_block(0) : peer);
  }
}

/* In the binomial tree over the leaders, the subtree at a distance from the top spans this many sites, or the rest. */
static inline int subtree_span(rank_map leaders, int distance) {
  return distance ? distance & -distance : 2 << (31 - __builtin_clz((unsigned)leaders.size));
}

static inline bundle subtree(rank_map leaders, int distance, operand shelf) {
  return (bundle){shelf, (leaders.top + distance) % leaders.size,
                  lesser(subtree_span(leaders, distance), leaders.size - distance), 1};
}

static inline operand subtree_parent(const plan *plan, rank_map leaders, int distance) {
  return member(plan, leaders, (leaders.top + (distance & (distance - 1))) % leaders.size);
}

#endif
