/* Each rank reduces one slice and hands it to the root: 2 rounds, 2 (n-1)/n M bytes into the root. */
#include "algorithm/pattern.h"

void reduce_sliced(plan *plan) {
  plan->slices = plan->role.size;
  plan_reduce_own_block(plan, 0);
  if (plan->role.rank != plan->role.root) {
    plan_to(plan, peer_rank(plan->role.root));
    return;
  }
  plan_to(plan, output_block(plan->role.rank));
  plan_collect_blocks(plan);
}
