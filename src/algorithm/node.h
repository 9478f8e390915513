/* How algorithms see the hosts. A node is a host, except that in a group on one host each rank is a node of its own.
 * The order of reduction is the same either way, so the algorithms for networks also serve one host whose ranks use
 * TCP. */
#ifndef PLAIT_ALGORITHM_NODE_H
#define PLAIT_ALGORITHM_NODE_H

#include "plan/plan.h"

/* Whether rank r alone is node r. The promised order is then the pairwise tree over all ranks. */
static inline bool is_flat(const topology *topology) { return topology->host_count == 1 || topology->widest_host == 1; }

static inline int node_count(const topology *topology) {
  return is_flat(topology) ? topology->size : topology->host_count;
}

static inline int node_of(const plan *plan, int rank) {
  return is_flat(plan->role.topology) ? rank : plan->role.topology->host_of[rank];
}

static inline int local_rank_of(const plan *plan, int rank) {
  return is_flat(plan->role.topology) ? 0 : plan->role.topology->local_rank_of[rank];
}

static inline int ranks_before_node(const plan *plan, int node) {
  return is_flat(plan->role.topology) ? node : plan->role.topology->host_start[node];
}

static inline int node_size(const plan *plan, int node) {
  return ranks_before_node(plan, node + 1) - ranks_before_node(plan, node);
}

static inline int node_rank(const plan *plan, int node, int local_rank) {
  return plan->role.topology->ranks[ranks_before_node(plan, node) + local_rank];
}

/* The rank that sends and receives for a node in small collectives: the root on its node, and the lowest rank
 * elsewhere. */
static inline int leader_of(const plan *plan, int node) {
  return node == node_of(plan, plan->role.root) ? plan->role.root : node_rank(plan, node, 0);
}

/* Some of the ranks, numbered from 0, so that one pattern can run both within a node and between nodes. */
typedef struct rank_map {
  int node; /* whose ranks they are, or ALL_NODES for the leaders */
  int size;
  int own, top; /* the numbers of this rank, or of its leader, and of the member that is nearest to the root */
} rank_map;

enum { ALL_NODES = -1 };

static inline rank_map map_node(const plan *plan) {
  int node = node_of(plan, plan->role.rank);
  return (rank_map){node, node_size(plan, node), local_rank_of(plan, plan->role.rank),
                    local_rank_of(plan, leader_of(plan, node))};
}

static inline rank_map map_leaders(const plan *plan) {
  return (rank_map){ALL_NODES, node_count(plan->role.topology), node_of(plan, plan->role.rank),
                    node_of(plan, plan->role.root)};
}

static inline operand member(const plan *plan, rank_map map, int number) {
  return peer_rank(map.node == ALL_NODES ? leader_of(plan, number) : node_rank(plan, map.node, number));
}

static inline int distance_from_top(rank_map map) { return (map.own - map.top + map.size) % map.size; }

static inline bool is_leader(const plan *plan) {
  return leader_of(plan, node_of(plan, plan->role.rank)) == plan->role.rank;
}

/* Every member in order as a source, with own standing for this one. */
static inline void plan_from_members(plan *plan, rank_map map, operand own) {
  for (int number = 0; number < map.size; number++)
    plan_from(plan, number == map.own ? own : member(plan, map, number));
}

static inline void plan_to_other_members(plan *plan, rank_map map) {
  for (int distance = 1; distance < map.size; distance++)
    plan_to(plan, member(plan, map, (map.own + distance) % map.size));
}

#endif
