/* Reduces up a tree on each host, and up one over the hosts: log4 H rounds between hosts, M bytes from each. */
#include "algorithm/tree.h"

enum { RADIX = 4 };

void reduce_tree(plan *plan) {
  rank_map leaders = map_leaders(plan);
  operand value;
  plan->uses_partials = !is_flat(plan->role.topology) || leaders.size > RADIX;
  if (plan_reduce_to_leader(plan, &value))
    plan_tree_up(plan, leaders, RADIX, &value);
}
