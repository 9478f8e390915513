/* Each block goes straight to its rank: 1 round, n-1 blocks from each rank. */
#include "algorithm/pattern.h"

void alltoall_direct(plan *plan) {
  int rank = plan->role.rank;
  /* In place, a peer's tile overwrites ours before that peer need have read it, so nothing may be lent. */
  plan_deal_blocks(plan, 0);
  plan_copy(plan, input_block(rank), 0, input_block(rank), output_block(rank));
  plan->lag = plan->role.topology->host_count > 1;
  plan_collect_blocks(plan);
}
