/* Each rank hands on to the next, tile by tile: n-1 rounds that overlap, M bytes from a rank. */
#include "algorithm/pattern.h"

void broadcast_chain(plan *plan) { plan_hand_down(plan, 1); }
