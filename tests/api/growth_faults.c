/* Growing while members and newcomers die or stop. */
#include "growing.h"
#include "process.h"
#include <malloc.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* A newcomer makes its first file in memory once it is admitted, and every rank its next after the records have been
 * exchanged. So a rank that ends at one of them ends at a known step. */
static int files_before_death = -1;

__attribute__((visibility("default"))) int memfd_create(const char *name, unsigned flags) {
  if (files_before_death-- == 0)
    kill_rank(me.rank);
  return (int)syscall(SYS_memfd_create, name, flags);
}

static plait_status grow_or_join(int count, plait_group **grown) {
  plait_options options = growing_options();
  return me.world ? plait_grow(me.world, local_address(), count, NULL, NULL, grown)
                  : plait_join(local_address(), &options, grown);
}

static void replace_world(plait_group *grown) {
  leave();
  me.world = grown;
}

static void shrink_world(int size) {
  plait_group *shrunk = NULL;
  CHECK_OK(plait_group_shrink(me.world, NULL, NULL, &shrunk));
  CHECK_OK(plait_group_destroy(me.world));
  me.world = shrunk;
  CHECK_EQUAL(plait_size(shrunk), size);
}

/* Over simulated hosts, the victim shares one with members. */
TEST(a_newcomer_that_dies_costs_an_error_at_once, .ranks = {5}, .rounds = 2, .unjoined = true) {
  start_members(3, growing_options());
  if (me.rank == 4)
    files_before_death = me.round;
  plait_group *grown = NULL;
  double start = now();
  CHECK(grow_or_join(2, &grown) != PLAIT_OK);
  CHECK_ELAPSED(start, 0);
  if (me.world) {
    CHECK_MENTIONS("plait_grow", "rank");
    check_works(me.world);
  }
  CHECK_OK(grow_or_join(1, &grown));
  replace_world(grown);
  check_grown(grown, 4);
}

TEST(a_newcomer_that_dies_while_it_waits_for_others_costs_nothing, .ranks = {5}, .unjoined = true) {
  plait_options options = growing_options();
  options.interrupted = die_when_asked;
  plait_group *grown = NULL;
  start_members(2, growing_options());
  meet();
  if (me.rank == 2)
    FAIL("it has returned %d", plait_join(local_address(), &options, &grown));
  if (me.rank > 2) {
    AWAIT(was_killed(2));
    doze(0.05);
  }
  CHECK_OK(grow_or_join(2, &grown));
  replace_world(grown);
  CHECK_EQUAL(check_grown(grown, 4), RANK(0) | RANK(1) | RANK(3) | RANK(4));
}

static bool end_when_told(void *unused) { return *shared_counter() > 0 && die_when_asked(unused); }

/* The leader or another member dies: while all wait for newcomers, or while they connect. */
TEST(a_member_that_dies_costs_an_error_and_the_rest_shrink_and_grow, .ranks = {5}, .rounds = 4, .unjoined = true) {
  int victim = me.round % 2 ? 2 : 0;
  bool waiting = me.round < 2;
  plait_options options = growing_options();
  options.interrupted = me.rank == victim && waiting ? end_when_told : NULL;
  bool is_member = start_members(4, options);
  meet();
  if (me.rank == victim && !waiting)
    files_before_death = 0;
  *shared_counter() = 1;
  plait_group *grown = NULL;
  double start = now();
  if (is_member || !waiting) {
    CHECK(grow_or_join(1, &grown) != PLAIT_OK);
    CHECK_ELAPSED(start, 0);
  }
  meet();
  if (is_member)
    shrink_world(3);
  CHECK_OK(grow_or_join(1, &grown));
  replace_world(grown);
  CHECK_EQUAL(check_grown(grown, 4), (RANK(5) - 1) & ~RANK(victim));
}

/* The victim shares a host with others, so that nobody has to wait for its silence. */
TEST(the_survivors_of_a_death_at_any_moment_learn_the_same_outcome, .ranks = {5}, .rounds = 24, .unjoined = true) {
  static double delay;
  int victim = 2 * (me.round % 3);
  plait_options options = growing_options();
  options.timeout = BRIEF;
  bool is_member = start_members(3, growing_options());
  delay = 5e-4 * pow(1.2, me.round);
  meet();
  if (me.rank == victim)
    start_thread(die_after, &delay);
  plait_group *grown = NULL;
  plait_status status = is_member ? grow_within(BRIEF / 2, me.world, local_address(), 2, &grown)
                                  : plait_join(local_address(), &options, &grown);
  AWAIT(was_killed(victim) && me.rank != victim);
  *shared_counter() += status == PLAIT_OK;
  meet();
  CHECK_EQUAL(*shared_counter(), status == PLAIT_OK ? 4 : 0);
  if (grown)
    replace_world(grown);
  if (me.world) {
    shrink_world(grown ? 4 : victim < 3 ? 2 : 3);
    check_grown(me.world, plait_size(me.world));
  }
}

TEST(a_job_outlives_all_its_first_processes, .ranks = {6}, .unjoined = true, .needs = ONE_HOST) {
  plait_group *grown = NULL;
  int64_t carried = 0;
  if (start_members(3, growing_options()))
    carried = 4711;
  for (int victim = 0; victim < 3; victim++) {
    if (me.rank > victim + 3)
      continue;
    if (me.rank == victim)
      kill_rank(me.rank);
    if (me.world)
      shrink_world(2);
    AWAIT(*shared_counter() >= victim);
    CHECK_OK(grow_or_join(1, &grown));
    replace_world(grown);
    CHECK_OK(plait_broadcast(grown, &carried, 1, PLAIT_I64, 0, NULL));
    CHECK_EQUAL(check_grown(grown, 3), (uint64_t)7 << (victim + 1));
    CHECK_OK(plait_group_agree(grown, NULL, &(int64_t){0}));
    *shared_counter() += me.rank == victim + 3;
  }
  CHECK_EQUAL(carried, 4711);
}

/* It joins, and dies once all have agreed on that. */
static void run_short_lived_newcomer(void) {
  plait_options options = growing_options();
  plait_group *group = NULL;
  CHECK_OK(plait_join(local_address(), &options, &group));
  CHECK_OK(plait_group_agree(group, NULL, &(int64_t){0}));
  raise(SIGKILL);
}

typedef struct holdings {
  int descriptors, threads, mappings;
  size_t heap_bytes;
} holdings;

static holdings count_holdings(void) {
  return (holdings){count_descriptors(), count_threads(), count_entries("/proc/self/map_files"), mallinfo2().uordblks};
}

/* The last rank only starts the newcomers. bench/growth.py runs 1,000 rounds, and times them. */
TEST(rounds_of_death_shrink_and_grow_leave_nothing_behind, .ranks = {4}, .unjoined = true, .needs = ONE_HOST) {
  const int warm_up = 10, rounds = warm_up + (getenv("PLAIT_TEST_LONG") ? 1000 : 50);
  holdings before = {0};
  bool is_member = start_members(3, growing_options());
  for (int round = 0; round < rounds; round++) {
    describe("round %d", round);
    if (!is_member) {
      int status = 0;
      pid_t child = fork();
      if (child == 0)
        run_short_lived_newcomer();
      CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
      continue;
    }
    plait_group *grown = NULL;
    CHECK_OK(grow_or_join(1, &grown));
    replace_world(grown);
    CHECK_OK(plait_group_agree(grown, NULL, &(int64_t){0}));
    shrink_world(3);
    if (round + 1 == warm_up)
      before = count_holdings();
  }
  if (!is_member)
    return;
  holdings after = count_holdings();
  /* Over TCP, a rank may or may not have closed its connection to the last victim. */
  CHECK(after.descriptors <= before.descriptors + 2);
  CHECK(after.threads <= before.threads + 1); /* one that has been joined may still be listed */
  CHECK(after.mappings <= before.mappings + 8);
  CHECK(after.heap_bytes <= before.heap_bytes + 64 * KIB);
}
