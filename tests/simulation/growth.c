/* The program of a run in which a group grows. */
#include "growth.h"

#include "faults.h"
#include "report.h"

#include <stdio.h>
#include <string.h>

/* A call that follows a grow must outlast the time by which the ranks' grows can end apart. */
#define CALL_TIMEOUT (5 * GROW_TIMEOUT)

struct growth growth;

void growth_choose(void) {
  memset(&growth, 0, sizeof growth);
  int next = growth.first_members = 1 + below(machine.size - 1);
  for (; next < machine.size; job.round_count++) {
    int left = machine.size - next, count = job.round_count == MOST_GROWS - 1 ? left : 1 + below(left);
    for (growth.grows[job.round_count].count = count; count > 0; count--)
      growth.rounds[next++] = job.round_count;
  }
  growth.lacks_newcomers = percent(5);
  growth.grows[job.round_count - 1].count += growth.lacks_newcomers;
  if (percent(50))
    sprintf(growth.address, "tcp:10.0.0.%d:%d", machine.hosts[below(growth.first_members)], FIXED_PORT);
  for (int rank = 0; rank < machine.size; rank++)
    job.groups->set |= only(rank);
  job.options.timeout = in_seconds(CALL_TIMEOUT);
  trace("ranks 0-%d start, and grow %d times at %s", growth.first_members - 1, job.round_count,
        *growth.address ? growth.address : "the store");
}

static const char *address(void) { return *growth.address ? growth.address : NULL; }

static plait_options own_options(void) {
  plait_options options = job.options;
  options.rank = running->rank;
  options.size = growth.first_members;
  options.interrupted = faults_interrupt;
  return options;
}

static bool is_anybody_growing(void) { return growth.members & ~growth.finished & ~history.killed; }

/* Each process adds its own bit. */
static plait_status add_up(plait_group *group) {
  int64_t bits = (int64_t)only(running->rank);
  plait_status status = plait_allreduce(group, &bits, &bits, 1, PLAIT_I64, PLAIT_SUM, NULL);
  trace("adds up: %s", status ? plait_last_error() : set_text((rank_set)bits));
  require(status || (rank_set)bits == members_of(group).set, "wrong bits: the sum has ranks %s",
          set_text((rank_set)bits));
  require(!status || !job.harmless, "failure without a fault: %s", plait_last_error());
  totals[status ? TOTAL_FAILED_CALLS : TOTAL_RIGHT_RESULTS]++;
  return status;
}

static void replace(plait_group **group, plait_group *next) {
  require(!plait_group_destroy(*group), "failure without a fault: %s", plait_last_error());
  *group = next;
}

/* Both give false if the process must leave, since it cannot know whether the others go on without it. */

static bool shrink(plait_group **group) {
  plait_recovery_options options = PLAIT_RECOVERY_OPTIONS_INIT;
  options.patience = in_seconds(GROW_TIMEOUT);
  plait_group *shrunk;
  plait_status status = plait_group_shrink(*group, &options, NULL, &shrunk);
  trace("shrinks: %s", status ? plait_last_error() : set_text(members_of(shrunk).set));
  require(!status || !job.harmless, "failure without a fault: %s", plait_last_error());
  if (!status)
    replace(group, shrunk);
  return !status;
}

static bool grow_once(grow *grow, plait_group **group) {
  member_list own = members_of(*group);
  if (grow->old.size && grow->old.set != own.set) /* it has shrunk by itself, after the others had ended */
    return false;
  grow->old = own;
  plait_grow_options options = PLAIT_GROW_OPTIONS_INIT;
  options.timeout = in_seconds(GROW_TIMEOUT);
  options.store = address() ? NULL : &simulated_store;
  plait_group *grown;
  int64_t start = now;
  trace("grows ranks %s by %d", set_text(own.set), grow->count);
  plait_status status = plait_grow(*group, address(), grow->count, &options, NULL, &grown);
  check_grow(grow, status, grown, start);
  require(status != PLAIT_ERROR_NO_QUORUM || plait_group_shrink(*group, NULL, NULL, &grown) == PLAIT_ERROR_NO_QUORUM,
          "two groups: this rank has shrunk a group that may have grown");
  if (status == PLAIT_ERROR_NO_QUORUM || status == PLAIT_ERROR_INTERRUPTED)
    return false;
  if (status) {
    check_old_group(grow, add_up(*group));
  } else {
    replace(group, grown);
    (void)add_up(grown);
  }
  return true;
}

/* A newcomer comes at the start, or about when its round begins. It tries again if some member may still call. */
static plait_group *join(void) {
  int *round = &growth.rounds[running->rank];
  history.joined |= only(running->rank);
  for (bool is_early = percent(30); !is_early && !growth.grows[*round].old.size && is_anybody_growing();)
    thread_sleep(now < BOOT_TIME + SECOND ? MILLISECOND : 100 * MILLISECOND);
  thread_sleep(spread(MICROSECOND, 20 * MILLISECOND));
  for (int stage = 0; stage <= *round; stage++)
    faults_reach(stage);
  plait_options options = own_options();
  options.store = address() ? NULL : &simulated_store;
  options.timeout = in_seconds(job.harmless ? CALL_TIMEOUT : GROW_TIMEOUT + spread(MILLISECOND, GROW_TIMEOUT));
  for (int tries = 0; tries < MOST_GROWS && is_anybody_growing(); tries++) {
    plait_group *grown;
    trace("joins");
    plait_status status = plait_join(address(), &options, &grown);
    const grow *grow = check_join(status, grown);
    if (grow) {
      *round = (int)(grow - growth.grows);
      growth.members |= only(running->rank);
      require(!plait_group_set_timeout(grown, in_seconds(CALL_TIMEOUT)), "the timeout is refused");
      (void)add_up(grown);
      return grown;
    }
  }
  return NULL;
}

void *growth_main(void *unused) {
  plait_group *group = NULL;
  int *round = &growth.rounds[running->rank];
  bool goes_on = true;
  growth.members |= only(growth.first_members) - 1;
  if (running->rank < growth.first_members) {
    plait_options options = own_options();
    require(!plait_init(&options, &group), "failure without a fault: %s", plait_last_error());
    history.joined |= only(running->rank);
  } else {
    goes_on = (group = join()) && shrink(&group);
    ++*round;
  }
  for (; goes_on && *round < job.round_count; ++*round) {
    faults_reach(*round);
    goes_on = grow_once(&growth.grows[*round], &group) && shrink(&group);
  }
  growth.finished |= only(running->rank);
  trace("finalises");
  require(!group || !plait_finalize(group), "failure without a fault: %s", plait_last_error());
  return unused;
}
