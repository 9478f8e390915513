/* How algorithms see the hosts. A site is a host, except that in a group on one host each rank is a site of its own.
 * The promised order is the same either way, so the algorithms for networks also serve one host whose links are TCP. */
#ifndef PLAIT_ALGORITHM_SITE_H
#define PLAIT_ALGORITHM_SITE_H

#include "plan/plan.h"

/* Whether rank r alone is site r. The promised order is then the pairwise tree over all ranks. */
static inline bool is_flat(const topology *topology) { return topology->host_count == 1 || topology->widest_host == 1; }

static inline int site_count(const topology *topology) {
  return is_flat(topology) ? topology->size : topology->host_count;
}

static inline int site_of(const plan *plan, int rank) {
  return is_flat(plan->role.topology) ? rank : plan->role.topology->host_of[rank];
}

static inline int seat_of(const plan *plan, int rank) {
  return is_flat(plan->role.topology) ? 0 : plan->role.topology->seat_of[rank];
}

static inline int ranks_before_site(const plan *plan, int site) {
  return is_flat(plan->role.topology) ? site : plan->role.topology->first_seat[site];
}

static inline int site_size(const plan *plan, int site) {
  return ranks_before_site(plan, site + 1) - ranks_before_site(plan, site);
}

static inline int site_rank(const plan *plan, int site, int seat) {
  return plan->role.topology->ranks[ranks_before_site(plan, site) + seat];
}

/* The rank that speaks for a site in small collectives: the root on its site, and the lowest rank elsewhere. */
static inline int leader_of(const plan *plan, int site) {
  return site == site_of(plan, plan->role.root) ? plan->role.root : site_rank(plan, site, 0);
}

/* Some of the ranks, numbered from 0, so that one pattern can run both within a site and between sites. */
typedef struct rank_map {
  int site; /* whose ranks they are, or ALL_SITES for the leaders */
  int size;
  int own, top; /* the numbers of this rank, or of its leader, and of the member that is nearest to the root */
} rank_map;

enum { ALL_SITES = -1 };

static inline rank_map map_site(const plan *plan) {
  int site = site_of(plan, plan->role.rank);
  return (rank_map){site, site_size(plan, site), seat_of(plan, plan->role.rank), seat_of(plan, leader_of(plan, site))};
}

static inline rank_map map_leaders(const plan *plan) {
  return (rank_map){ALL_SITES, site_count(plan->role.topology), site_of(plan, plan->role.rank),
                    site_of(plan, plan->role.root)};
}

static inline operand member(const plan *plan, rank_map map, int number) {
  return peer_rank(map.site == ALL_SITES ? leader_of(plan, number) : site_rank(plan, map.site, number));
}

static inline int distance_from_top(rank_map map) { return (map.own - map.top + map.size) % map.size; }

static inline bool is_leader(const plan *plan) {
  return leader_of(plan, site_of(plan, plan->role.rank)) == plan->role.rank;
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
