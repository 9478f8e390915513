/* Each host, and each rank on it, hands on to four: log4 H rounds between hosts, at most 4 M bytes from a host. */
#include "algorithm/tree.h"

void broadcast_tree(plan *plan) { plan_hand_down(plan, 4); }
