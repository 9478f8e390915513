/* The root sends to every leader, and each leader to its host: 1 round between hosts, (H-1) M bytes from the root. */
#include "algorithm/tree.h"

void broadcast_direct(plan *plan) { plan_hand_down(plan, plan->role.size); }
