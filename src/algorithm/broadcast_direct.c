/* The root sends to every rank: 1 round, (n-1) M bytes from the root. */
#include "algorithm/pattern.h"

void broadcast_direct(plan *plan) { plan_hand_down(plan, plan->role.size); }
