/* Reduces up a tree and broadcasts down it: 2 log8 n rounds, and the fewest messages, 2 (n-1) in all. */
#include "algorithm/pattern.h"

/* A power of two, so that each rank's descendants are a subtree of the promised order. */
enum { RADIX = 8 };

void allreduce_tree(plan *plan) {
  int rank = plan->role.rank, size = plan->role.size;
  operand value = input_block(0);
  plan->uses_partials = size > RADIX;

  int span = 1;
  for (; rank % (span * RADIX) == 0 && (span == 1 || span < size); span *= RADIX) {
    bool last = span * RADIX >= size;
    plan_step(plan, input_block(0),
              STEP_REDUCES | (span > 1 ? STEP_TAKES_PARTIALS : 0) | (last ? 0 : STEP_GIVES_PARTIALS));
    plan_from(plan, value);
    for (int child = rank + span; child < rank + span * RADIX && child < size; child += span)
      plan_from(plan, peer_rank(child));
    value = last ? output_block(0) : scratch_tile(0);
    plan_to(plan, value);
  }

  /* Rank 0 hands the result down in its last reduction, the others in the step that receives it. */
  if (rank != 0) {
    operand parent = peer_rank(rank - rank % (span * RADIX));
    plan_copy(plan, input_block(0), span > 1 ? STEP_TAKES_PARTIALS | STEP_GIVES_PARTIALS : 0, value, parent);
    plan_copy(plan, input_block(0), 0, parent, output_block(0));
  }
  for (span /= RADIX; span > 0; span /= RADIX)
    for (int child = rank + span; child < rank + span * RADIX && child < size; child += span)
      plan_to(plan, peer_rank(child));
}
