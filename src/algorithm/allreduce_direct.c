/* Everyone sends everything to everyone, and everyone reduces: 1 round, (n-1) M bytes from each rank. */
#include "algorithm/pattern.h"

void allreduce_direct(plan *plan) {
  plan_step(plan, input_block(0), 0);
  plan_from(plan, input_block(0));
  plan_to_others(plan);

  plan_step(plan, input_block(0), STEP_REDUCES);
  plan_from_everyone(plan, input_block(0));
  plan_to(plan, output_block(0));
}
