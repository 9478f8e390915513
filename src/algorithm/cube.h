/* Who meets whom when any number of leaders reduce in the promised order in ceil(log2 H) rounds.
 *
 * The sites are the first corners of a hypercube. In the round of a span, two corners that differ in that bit merge
 * what their runs of span corners hold. Each corner beyond the sites starts empty, and is played by the site half a
 * cube below it. So a short run's result spreads by doubling, and a site never sends or receives more than two tiles in
 * a round. */
#ifndef PLAIT_ALGORITHM_CUBE_H
#define PLAIT_ALGORITHM_CUBE_H

#include "algorithm/site.h"

/* A corner that this rank plays, in one round. */
typedef struct meeting {
  int corner, partner;
  operand peer;              /* who plays the partner */
  bool holds, partner_holds; /* the run has a site in it */
  bool sends, merges;
  bool at_home; /* the partner is this rank's other corner */
} meeting;

/* The span of the last round. */
static inline int cube_half(int sites) {
  int half = 1;
  while (2 * half < sites)
    half *= 2;
  return half;
}

/* Gives the number of meetings. The first is that of the site's own corner. */
static inline int cube_meetings(const plan *plan, int span, meeting meetings[2]) {
  rank_map leaders = map_leaders(plan);
  int sites = leaders.size, half = cube_half(sites);
  /* Only the sites need the last round's result. */
  int count = leaders.own < half && leaders.own + half >= sites && span < half ? 2 : 1;
  for (int i = 0; i < count; i++) {
    int corner = leaders.own + i * half, partner = corner ^ span, player = partner < sites ? partner : partner - half;
    bool holds = corner - corner % span < sites, partner_holds = partner - partner % span < sites;
    bool at_home = player == leaders.own;
    meetings[i] = (meeting){corner,        partner,           member(plan, leaders, player), holds,
                            partner_holds, holds && !at_home, holds || partner_holds,        at_home};
  }
  return count;
}

/* Names the sources of a merge, in the promised order. */
static inline void plan_from_meeting(plan *plan, const meeting *meeting, operand own, operand partners) {
  if (meeting->partner_holds && meeting->partner < meeting->corner)
    plan_from(plan, partners);
  if (meeting->holds)
    plan_from(plan, own);
  if (meeting->partner_holds && meeting->partner > meeting->corner)
    plan_from(plan, partners);
}

#endif
