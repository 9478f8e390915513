/* The phases of large collectives, in which a block crosses the network once between its owner and each other site.
 *
 * Each site has an agent for each block, which reduces the block over the site or spreads it there. A site's ranks take
 * the blocks in turn, and the owner is the agent on its own site. A rank owns one block at most, so each phase puts one
 * tile at most on a link between sites. Both ends of a link within a site work at the same lag. */
#ifndef PLAIT_ALGORITHM_RELAY_H
#define PLAIT_ALGORITHM_RELAY_H

#include "algorithm/pattern.h"

/* The blocks, counted site by site. */
typedef struct relay {
  int stripes; /* the slices that each site owns; 0 if each rank owns the block of its number */
  int count;
  rank_map site;
  int own_block; /* NO_BLOCK if this rank owns none */
} relay;

enum { NO_BLOCK = -1 };

relay relay_blocks(const plan *plan);

/* Cuts the buffer so that all sites own as much, whatever their sizes. */
relay relay_stripes(plan *plan);

static inline int stripe_owner(const plan *plan, const relay *relay, int slice) {
  return site_rank(plan, slice / relay->stripes, slice % relay->stripes);
}

/* The agents reduce the inputs of their site and send the results to the owners. flags is for sending inputs. */
void plan_reduce_on_sites(plan *plan, const relay *relay, unsigned flags);

/* For an owner: opens the step that reduces what the agents have sent, and names its sources. */
void plan_reduce_over_sites(plan *plan, const relay *relay);

/* Each owner sends its block, which lies in source, to the other sites' agents and to the outputs on its own site. */
void plan_publish(plan *plan, const relay *relay, operand source);

/* The agents hand the blocks that other sites have published to the outputs on their site. */
void plan_spread_on_sites(plan *plan, const relay *relay);

#endif
