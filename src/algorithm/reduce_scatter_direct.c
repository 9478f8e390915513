/* Each block goes straight to the rank that reduces it: 1 round, n-1 blocks from each rank. */
#include "algorithm/pattern.h"

void reduce_scatter_direct(plan *plan) {
  plan_reduce_own_block(plan, 0);
  plan_to(plan, output_block(0));
}
