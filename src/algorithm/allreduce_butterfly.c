/* Runs of ranks swap partial results in families of four: log4 n rounds, about 3 M bytes from each rank in each. */
#include "algorithm/pattern.h"

/* A power of two, so that each run is a subtree of the promised order. */
enum { RADIX = 4 };

/* The last run may be short. Its ranks then serve several partners each. */
static int partner_in(int first, int span, int size, int rank) {
  int length = size - first < span ? size - first : span;
  return first + rank % span % length;
}

void allreduce_butterfly(plan *plan) {
  int rank = plan->role.rank, size = plan->role.size;
  operand value = input_block(0);
  plan->uses_partials = size > RADIX;
  for (int span = 1; span == 1 || span < size; span *= RADIX) {
    int own = rank - rank % span, begin = rank - rank % (span * RADIX);
    int end = begin + span * RADIX < size ? begin + span * RADIX : size;
    bool last = span * RADIX >= size;

    plan_step(plan, input_block(0), span > 1 ? STEP_TAKES_PARTIALS | STEP_GIVES_PARTIALS : 0);
    plan_from(plan, value);
    for (int other = begin; other < end; other++)
      if (other - other % span != own && partner_in(own, span, size, other) == rank)
        plan_to(plan, peer_rank(other));

    plan_step(plan, input_block(0),
              STEP_REDUCES | (span > 1 ? STEP_TAKES_PARTIALS : 0) | (last ? 0 : STEP_GIVES_PARTIALS));
    for (int first = begin; first < end; first += span)
      plan_from(plan, first == own ? value : peer_rank(partner_in(first, span, size, rank)));
    value = last ? output_block(0) : scratch_tile(0);
    plan_to(plan, value);
  }
}
