/* Each host reduces all blocks to a leader. The leaders meet in pairs, and each keeps half of the blocks that it had:
 * ceil(log2 H) rounds between hosts, about n blocks from each host for each corner of the cube that it plays. */
#include "algorithm/cube.h"
#include "algorithm/pack.h"

/* Scratch has a shelf for each of a leader's corners, and one for what has just arrived. */
enum { OWN_CORNER, OTHER_CORNER, ARRIVED };

static operand shelf(const plan *plan, int number) { return scratch_tile(number * plan->role.size); }

/* The blocks of every stride-th site, among them the corner's own. */
static bundle kept_by(const plan *plan, int corner, int stride, operand shelf) {
  int first = corner % stride;
  return (bundle){shelf, first, (site_count(plan->role.topology) - first + stride - 1) / stride, stride};
}

static void merge(plan *plan, const meeting *meeting, bundle kept) {
  if (!meeting->partner_holds)
    return;
  bundle partners = kept;
  partners.shelf = shelf(plan, meeting->at_home ? OTHER_CORNER : ARRIVED);
  if (!meeting->at_home)
    plan_unpack(plan, output_block(0), meeting->peer, partners);
  for (int i = 0; i < kept.count; i++)
    for (int site = bundle_site(plan, kept, i), seat = 0; seat < site_size(plan, site); seat++) {
      int rank = site_rank(plan, site, seat);
      operand own = on_shelf(kept.shelf, rank);
      plan_step(plan, output_block(0), reducing(own, own));
      plan_from_meeting(plan, meeting, own, on_shelf(partners.shelf, rank));
      plan_to(plan, own);
    }
}

static void reduce_on_site(plan *plan) {
  rank_map site = map_site(plan);
  bundle all = kept_by(plan, 0, 1, shelf(plan, OWN_CORNER));
  for (int rank = 0; rank < plan->role.size; rank++)
    plan_copy(plan, output_block(0), STEP_REDUCES | STEP_GIVES_PARTIALS, input_block(rank), on_shelf(all.shelf, rank));
  for (int span = 1; !(site.own & span) && span < site.size; span *= 2)
    if (site.own + span < site.size)
      merge(plan,
            &(meeting){site.own, site.own + span, member(plan, site, site.own + span), .holds = true,
                       .partner_holds = true},
            all);
  if (site.own != 0) {
    plan_pack(plan, output_block(0), all);
    plan_to(plan, member(plan, site, site.own & (site.own - 1)));
  }
}

void reduce_scatter_halving(plan *plan) {
  plan->uses_partials = true;
  plan->widest_pack = plan->role.size;
  reduce_on_site(plan);
  for (int span = 1; is_leader(plan) && span <= cube_half(site_count(plan->role.topology)); span *= 2) {
    meeting meetings[2];
    int count = cube_meetings(plan, span, meetings);
    for (int i = 0; i < count; i++)
      if (meetings[i].sends) {
        plan_pack(plan, output_block(0), kept_by(plan, meetings[i].partner, 2 * span, shelf(plan, i)));
        plan_to(plan, meetings[i].peer);
      }
    for (int i = 0; i < count; i++)
      merge(plan, &meetings[i], kept_by(plan, meetings[i].corner, 2 * span, shelf(plan, i)));
  }
  plan_scatter_on_site(plan, shelf(plan, OWN_CORNER), STEP_REDUCES | STEP_TAKES_PARTIALS);
}
