/* Timeouts and inquiries follow waits through other ranks, groups and streams. */
#include "support.h"

#include <string.h>
#include <sys/resource.h>

static plait_status receive(plait_group *group, int source) {
  return plait_recv(group, NULL, 0, PLAIT_U8, source, 7, NULL, NULL);
}

TEST(a_culprit_outside_the_group_is_found_through_a_collective_and_a_receive, .ranks = {6}) {
  swap_pids();
  plait_group *front = group_of("front", RANK(0) | RANK(1) | RANK(2)), *back = group_of("back", RANK(1) | RANK(4));
  if (me.rank == 0 || me.rank == 2) {
    if (me.rank == 0)
      await_waits(3);
    CHECK_ERROR(me.rank ? plait_barrier(front, NULL) : expire(front), PLAIT_ERROR_TIMEOUT, "rank 3 (outside the group",
                pid_text(3), "has not sent it", "its last call on group \"world\" was alltoall #2",
                "rank 4 waits for rank 3 in recv #1 (from rank 3, tag 7) on group \"world\"",
                "rank 1 waits for rank 4 in barrier #1 on group \"back\"");
    CHECK_FAULT(front, PLAIT_ERROR_TIMEOUT, RANK(1));
    ++*shared_counter();
  } else if (me.rank == 3) {
    AWAIT(*shared_counter() == 2);
    CHECK_OK(plait_send(me.world, NULL, 0, PLAIT_U8, 4, 7, NULL));
  } else if (me.rank == 4) {
    CHECK_OK(receive(me.world, 3));
  }
  if (back)
    CHECK_OK(plait_barrier(back, NULL));
}

/* Rank 1 is blocked on the side group. Rank 2 has a call running there too, but is free to come. */
TEST(only_a_blocked_thread_clears_an_absent_rank, .ranks = {4}) {
  swap_pids();
  plait_group *side = group_of("side", RANK(1) | RANK(2) | RANK(3));
  plait_work *work = NULL;
  if (me.rank == 1 || me.rank == 2)
    CHECK_OK(plait_barrier(side, &work));
  if (me.rank == 1) {
    CHECK_OK(plait_stream_wait_work(plait_stream_current(), work));
    CHECK_OK(plait_stream_synchronize(plait_stream_current()));
  } else if (me.rank == 0) {
    await_waits(1);
    CHECK_ERROR(expire(me.world), PLAIT_ERROR_TIMEOUT, "rank 2", "rank 3", "its last call was alltoall #2");
  }
  AWAIT(plait_group_status(me.world) != PLAIT_OK);
  CHECK_FAULT(me.world, PLAIT_ERROR_TIMEOUT, RANK(2) | RANK(3));
  if (me.rank == 3)
    CHECK_OK(plait_barrier(side, &work));
  if (work)
    CHECK_OK(plait_wait(work));
}

static void abort_when_told(void *group) {
  AWAIT(*shared_counter() > 0);
  CHECK_OK(plait_group_abort(group, NULL));
}

static void check_cycle_of_three(void) {
  plait_inquiry *inquiry = inquire(PATIENCE);
  const plait_finding *cycle = plait_inquiry_finding(inquiry, 0);
  CHECK(cycle && cycle->is_cycle && cycle->rank_count == 3 && !plait_inquiry_finding(inquiry, 1));
  for (int i = 0; i < 3; i++)
    CHECK_EQUAL(cycle->ranks[(i + 1) % 3], (cycle->ranks[i] + 1) % 3);
  plait_inquiry_destroy(inquiry);
}

/* Ranks 0 to 2 each wait for the next. Rank 3 is only a victim. */
TEST(a_cycle_across_groups_is_shown, .ranks = {4}) {
  swap_pids();
  plait_group *pairs[] = {group_of("a", RANK(0) | RANK(1)), group_of("b", RANK(1) | RANK(2)),
                          group_of("c", RANK(2) | RANK(0))};
  plait_group *outer = group_of("outer", RANK(1) | RANK(3));
  if (me.rank < 3) {
    pthread_t rescuer = start_thread(abort_when_told, pairs[me.rank]);
    CHECK_STATUS(plait_barrier(pairs[me.rank], NULL), PLAIT_ERROR_ABORTED);
    finish_thread(rescuer);
    return;
  }
  await_waits(3);
  CHECK_ERROR(expire(outer), PLAIT_ERROR_TIMEOUT, "cycle", pid_text(0), pid_text(1), pid_text(2),
              "waits for rank 2 in barrier #1 on group \"b\"", "waits for rank 0 in barrier #1 on group \"c\"",
              "waits for rank 1 in barrier #1 on group \"a\"");
  CHECK_FAULT(outer, PLAIT_ERROR_TIMEOUT, RANK(0));
  check_cycle_of_three();
  ++*shared_counter();
}

/* No thread is blocked: each rank has put its second call behind its first, in opposite orders. */
TEST(stream_order_makes_a_cycle, .ranks = {2}) {
  swap_pids();
  plait_group *groups[] = {copy_of_world("a"), copy_of_world("b")};
  plait_work *first = NULL, *second = NULL;
  if (me.rank == 0) {
    await_waits(1);
    CHECK_OK(plait_group_set_timeout(groups[0], TIMEOUT));
  }
  CHECK_OK(plait_barrier(groups[me.rank], &first));
  CHECK_OK(plait_stream_wait_work(plait_stream_current(), first));
  CHECK_OK(plait_barrier(groups[1 - me.rank], &second));
  AWAIT(plait_group_status(groups[0]) != PLAIT_OK);
  CHECK_MENTIONS("cycle", "on group \"b\", which is on a stream ahead of barrier #1 on group \"a\"",
                 "on group \"a\", which is on a stream ahead of barrier #1 on group \"b\"");
  CHECK_FAULT(groups[0], PLAIT_ERROR_TIMEOUT, RANK(1));
  CHECK(plait_wait(first) != PLAIT_OK);
  CHECK(plait_wait(second) != PLAIT_OK);
  CHECK(plait_stream_synchronize(plait_stream_current()) != PLAIT_OK);
}

static void hold_stream(void *counter, plait_status before) {
  (void)before;
  while (*(atomic_int *)counter == 0)
    doze(5e-3);
}

TEST(a_call_behind_a_slow_function_is_its_ranks_fault, .ranks = {2}) {
  swap_pids();
  if (me.rank == 1) {
    CHECK_OK(plait_stream_call(plait_stream_current(), hold_stream, shared_counter()));
    CHECK_STATUS(plait_barrier(me.world, NULL), PLAIT_ERROR_TIMEOUT);
    ++*shared_counter();
    CHECK_OK(plait_stream_synchronize(plait_stream_current()));
    return;
  }
  await_waits(1);
  CHECK_ERROR(expire(me.world), PLAIT_ERROR_TIMEOUT, pid_text(1), "has queued barrier #3", "behind other work");
  CHECK_FAULT(me.world, PLAIT_ERROR_TIMEOUT, RANK(1));
}

static bool has_finding(plait_inquiry **inquiry) {
  plait_inquiry_destroy(*inquiry);
  return plait_inquiry_finding(*inquiry = inquire(PATIENCE), 0);
}

/* With 500 groups a status no longer fits in one control message, and with 18 ranks it passes through a relay. */
TEST(an_inquiry_shows_groups_calls_and_the_culprit, .ranks = {18}) {
  enum { GROUPS = 500, LATE = 17 };
  swap_pids();
  plait_group *last = NULL;
  for (int i = 0; i < GROUPS; i++)
    last = group_of("a name that is long enough to fill a message", RANK(1) | RANK(5) | RANK(LATE));
  meet();
  int64_t sums[3] = {1, 1, 1};
  if (me.rank == LATE)
    AWAIT(*shared_counter() > 0);
  if (last)
    CHECK_OK(plait_allreduce(last, sums, sums, 3, PLAIT_I64, PLAIT_SUM, NULL));
  CHECK_EQUAL(sums[2], last ? 3 : 1);
  if (me.rank != 0)
    return;
  await_waits(2);
  plait_inquiry *inquiry = NULL;
  AWAIT(has_finding(&inquiry));
  const plait_finding *culprit = plait_inquiry_finding(inquiry, 0);
  CHECK(!culprit->is_cycle && culprit->ranks[0] == LATE && strstr(culprit->text, pid_text(LATE)));
  CHECK(plait_inquiry_group(inquiry, GROUPS) && !plait_inquiry_group(inquiry, GROUPS + 1));
  for (int i = 0; i < 2; i++) {
    const plait_call_report *call = plait_inquiry_call(inquiry, i);
    CHECK(call->rank == 1 + 4 * i && call->awaited_count == 1 && call->awaited[0] == LATE && call->blocking);
    CHECK(strcmp(call->name, "allreduce #1") == 0 && strcmp(call->description, "allreduce (3 int64, sum)") == 0);
    const plait_group_report *group = plait_inquiry_group(inquiry, call->group);
    CHECK(group->size == 3 && group->ranks[i] == call->rank && group->last_calls[i] && !group->last_calls[2]);
  }
  for (int rank = 0; rank < me.size; rank++)
    CHECK_EQUAL(plait_inquiry_rank(inquiry, rank)->state, PLAIT_RANK_ALIVE);
  CHECK(!plait_inquiry_rank(inquiry, me.size) && !plait_inquiry_rank(inquiry, -1) && !plait_inquiry_call(inquiry, 2));
  plait_inquiry_destroy(inquiry);
  ++*shared_counter();
}

static void check_counters(const plait_counters *counters, uint64_t calls, uint64_t sent, uint64_t received) {
  CHECK(counters && counters->struct_size == sizeof *counters && counters->wait_seconds >= 0);
  CHECK_EQUAL(counters->calls, calls);
  CHECK_EQUAL(counters->bytes_sent, sent);
  CHECK_EQUAL(counters->bytes_received, received);
}

/* Each rank but 0 sends 100 bytes times its rank to the one before. With 18 ranks some answers pass through a relay. */
TEST(an_inquiry_has_the_counters_of_every_member, .ranks = {18}) {
  static char bytes[100 * 18];
  int hosts[18], index = 0;
  find_hosts(me.world, hosts);
  plait_group *chain = copy_of_world("chain");
  if (me.rank + 1 < me.size)
    CHECK_OK(plait_recv(chain, bytes, 100 * (size_t)(me.rank + 1), PLAIT_U8, me.rank + 1, 0, NULL, NULL));
  if (me.rank > 0)
    CHECK_OK(plait_send(chain, bytes, 100 * (size_t)me.rank, PLAIT_U8, me.rank - 1, 0, NULL));
  meet();
  if (me.rank == 0) {
    plait_inquiry *inquiry = inquire(PATIENCE);
    while (strcmp(plait_inquiry_group(inquiry, index)->name, "chain") != 0)
      index++;
    for (int rank = 0; rank < me.size; rank++) {
      bool sends = rank > 0, receives = rank + 1 < me.size;
      uint64_t sent = 100 * (uint64_t)rank, received = receives ? sent + 100 : 0;
      check_counters(plait_inquiry_counters(inquiry, index, rank, NULL), sends + receives, sent, received);
      for (int tcp = 0; tcp < 2; tcp++) {
        bool out = sends && (hosts[rank] != hosts[rank - 1]) == tcp;
        bool in = receives && (hosts[rank] != hosts[rank + 1]) == tcp;
        check_counters(plait_inquiry_counters(inquiry, index, rank, tcp ? "tcp" : "shm"), out + in, out * sent,
                       in * received);
      }
    }
    CHECK(!plait_inquiry_counters(inquiry, index, me.size, NULL) && !plait_inquiry_counters(inquiry, index, -1, NULL));
    CHECK(!plait_inquiry_counters(inquiry, -1, 0, NULL) && !plait_inquiry_counters(inquiry, index, 0, "pigeon"));
    CHECK(!plait_inquiry_counters(NULL, 0, 0, NULL));
    plait_inquiry_destroy(inquiry);
  }
  meet();
}

TEST(an_inquiry_refuses_bad_arguments, .ranks = {1}) {
  plait_inquiry *inquiry = NULL;
  CHECK_ERROR(plait_inquire(2, 0, &inquiry), PLAIT_ERROR_ARGUMENT, "above 0");
  CHECK_ERROR(plait_inquire(2, 1, NULL), PLAIT_ERROR_ARGUMENT, "NULL");
  CHECK_ERROR(plait_local_jobs(0, NULL, 0, NULL), PLAIT_ERROR_ARGUMENT, "count");
  CHECK_ERROR(plait_inquire(2, 1, &inquiry), PLAIT_ERROR_RANK_LEFT, "no rank"); /* jobs' identities are odd */
  CHECK(!inquiry && !plait_inquiry_call(NULL, 0));
}

static void inquire_for_a_while(void *unused) {
  (void)unused;
  for (int i = 0; i < 20; i++)
    plait_inquiry_destroy(inquire(PATIENCE));
  ++*shared_counter();
}

TEST(inquiries_leave_a_busy_jobs_results_right, .ranks = {3}) {
  pthread_t inquirer = start_thread(inquire_for_a_while, NULL);
  for (int32_t done = 0, seed = 0; !done; seed++) {
    exercise_all(me.world, seed % 2 ? 8 : 64 * KIB, (uint64_t)seed);
    done = *shared_counter() == me.size;
    CHECK_OK(plait_allreduce(me.world, &done, &done, 1, PLAIT_I32, PLAIT_MAX, NULL));
  }
  finish_thread(inquirer);
}

TEST(a_culprit_is_found_through_a_probe_and_a_wait_for_any, .ranks = {4}) {
  swap_pids();
  plait_group *front = group_of("front", RANK(0) | RANK(1));
  if (me.rank == 0) {
    await_waits(2);
    CHECK_ERROR(expire(front), PLAIT_ERROR_TIMEOUT, "rank 3 (outside the group", "has not sent it",
                "rank 2 waits for rank 3 in recv_up_to #1 (from rank 3, any tag)",
                "rank 1 waits for rank 2 in probe #1 (from rank 2, any tag)");
    ++*shared_counter();
  } else if (me.rank == 1) {
    CHECK_OK(plait_probe(me.world, 2, PLAIT_ANY_TAG, NULL));
  } else if (me.rank == 2) {
    plait_work *work;
    size_t index;
    CHECK_OK(plait_recv_up_to(me.world, NULL, 0, PLAIT_U8, 3, PLAIT_ANY_TAG, NULL, &work));
    CHECK_OK(plait_wait_any(&work, 1, &index));
  } else {
    AWAIT(*shared_counter() == 1);
  }
  if (me.rank >= 2)
    CHECK_OK(plait_send(me.world, NULL, 0, PLAIT_U8, me.rank - 1, 7, NULL));
}

#if !RANKS_ARE_THREADS
static long sleeps_so_far(void) {
  struct rusage usage;
  CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
  return usage.ru_nvcsw;
}

TEST(a_call_that_nothing_waits_for_seldom_wakes_its_rank, .ranks = {2}) {
  plait_work *work = NULL;
  CHECK_OK(plait_barrier(me.world, NULL));
  if (me.rank == 0) {
    CHECK_OK(plait_barrier(me.world, &work));
    doze(0.1);
    long before = sleeps_so_far();
    doze(0.3);
    CHECK(sleeps_so_far() - before < 100);
  }
  meet();
  CHECK_OK(work ? plait_wait(work) : plait_barrier(me.world, NULL));
}
#endif
