/* Each rank hands on to four: log4 n rounds, at most 4 M bytes from a rank. */
#include "algorithm/pattern.h"

void broadcast_tree(plan *plan) { plan_hand_down(plan, 4); }
