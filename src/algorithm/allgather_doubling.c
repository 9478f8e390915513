/* Each host gathers to a leader, which doubles the hosts that it has in each round (Bruck's way) and hands all down:
 * ceil(log2 H) rounds between hosts, each foreign block once into each. */
#include "algorithm/pack.h"

void allgather_doubling(plan *plan) {
  rank_map leaders = map_leaders(plan), site = map_site(plan);
  int sites = leaders.size;
  operand extent = input_block(0), shelf = output_block(0);
  bundle all = {shelf, 0, sites, 1};
  plan->widest_pack = plan->role.size;
  plan_gather_on_site(plan, shelf);
  if (!is_leader(plan)) {
    plan_unpack(plan, extent, member(plan, site, site.top), all);
    return;
  }
  for (int span = 1; span < sites; span *= 2) {
    int count = lesser(span, sites - span), ahead = (leaders.own + span) % sites;
    plan_pack(plan, extent, (bundle){shelf, leaders.own, count, 1});
    plan_to(plan, member(plan, leaders, (leaders.own - span + sites) % sites));
    plan_unpack(plan, extent, member(plan, leaders, ahead), (bundle){shelf, ahead, count, 1});
  }
  plan_pack(plan, extent, all);
  plan_to_other_members(plan, site);
}
