/* Each host, and each rank on it, hands on to the next, tile by tile: H-1 rounds that overlap, M bytes from a host. */
#include "algorithm/tree.h"

void broadcast_chain(plan *plan) { plan_hand_down(plan, 1); }
