/* Ranks whose processes are killed or stopped. */
#include "calls.h"
#include <math.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void kill_self_soon(void *unused) {
  (void)unused;
  doze(0.05);
  kill_rank(me.rank);
}

TEST(every_survivor_names_a_rank_killed_in_a_loop_of_large_calls, .ranks = {4}, .rounds = 2) {
  const int victim = me.round ? 0 : 2;
  const size_t count = 64 * MIB / sizeof(float);
  float *data = NULL;
  if (me.round)
    CHECK_OK(plait_alloc(count * sizeof *data, (void **)&data));
  else
    data = allocate(count, sizeof *data);
  CHECK_OK(plait_allreduce(me.world, data, data, count, PLAIT_F32, PLAIT_SUM, NULL));
  meet();
  if (me.rank == victim)
    start_thread(kill_self_soon, NULL);
  double start = now();
  plait_status status = PLAIT_OK;
  while (status == PLAIT_OK)
    status = plait_allreduce(me.world, data, data, count, PLAIT_F32, PLAIT_SUM, NULL);
  CHECK_ERROR(status, PLAIT_ERROR_RANK_DIED, "\"world\"", "allreduce", victim ? "rank 2" : "rank 0");
  CHECK_ELAPSED(start, 0);
  CHECK_FAULT(me.world, PLAIT_ERROR_RANK_DIED, RANK(victim));
  if (me.round)
    CHECK_OK(plait_free(data));
  else
    free(data);
}

TEST(a_death_fails_only_the_groups_of_the_dead_and_survivors_may_form_more, .ranks = {4, 9}) {
  plait_group *parity = NULL;
  CHECK_OK(plait_group_split(me.world, me.rank % 2, 0, NULL, &parity));
  meet();
  if (me.rank == 0)
    kill_self_soon(NULL);
  if (me.rank % 2) {
    CHECK_ERROR(doomed(receive_call(me.world, PLAIT_ANY_SOURCE, 0, 0, 0)), PLAIT_ERROR_RANK_DIED, "rank 0");
    note_members(parity, (int[]){1, 3, 5, 7});
    exercise_all(parity, 1000, 0);
  } else {
    CHECK_ERROR(plait_barrier(parity, NULL), PLAIT_ERROR_RANK_DIED, "rank 0");
  }
  CHECK_STATUS(plait_barrier(copy_of_world("made after the death"), NULL), PLAIT_ERROR_RANK_DIED);
  plait_group *survivors = NULL;
  const int members[] = {1, 2, 3, 4, 5, 6, 7, 8};
  CHECK_OK(plait_group_from_ranks(me.world, members, me.size - 1, NULL, &survivors));
  note_members(survivors, members);
  exercise_all(survivors, 50000, 0);
}

TEST(a_probe_names_a_rank_that_has_died_whether_it_blocks_or_not, .ranks = {3}) {
  plait_group *polled = copy_of_world(NULL);
  exercise(plain_call(me.world, ALLTOALL, 1));
  meet();
  if (me.rank == 2)
    kill_self_soon(NULL);
  int source = me.rank ? 2 : PLAIT_ANY_SOURCE;
  CHECK_ERROR(plait_probe(me.world, source, PLAIT_ANY_TAG, NULL), PLAIT_ERROR_RANK_DIED, "rank 2");
  AWAIT(plait_try_probe(polled, source, PLAIT_ANY_TAG, NULL) != PLAIT_PENDING);
  CHECK_FAULT(polled, PLAIT_ERROR_RANK_DIED, RANK(2));
}

static void block_in_a_receive(void *unused) {
  (void)unused;
  char never;
  (void)plait_recv(me.world, &never, 1, PLAIT_U8, 0, 9, NULL, NULL);
}

static void block_a_stream(void *unused, plait_status status) {
  (void)unused, (void)status;
  doze(10 * PATIENCE);
}

/* Rank 1 is played by a child, whose end its parent can watch. */
TEST(a_rank_may_exit_without_finalizing_whatever_is_in_flight, .ranks = {2}, .needs = SHARED_MEMORY, .unjoined = true) {
  static float data[1 << 18];
  plait_options options = job_options();
  pid_t child = me.rank == 1 ? fork() : 0;
  if (child) {
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    return;
  }
  CHECK_OK(plait_init(&options, &me.world));
  int last_word = me.rank * 42;
  CHECK_OK(plait_barrier(me.world, NULL));
  if (me.rank == 1) {
    static plait_work *work;
    start_thread(block_in_a_receive, NULL);
    CHECK_OK(plait_send(me.world, &last_word, 1, PLAIT_I32, 0, 1, NULL));
    CHECK_OK(plait_allreduce(me.world, data, data, COUNT_OF(data), PLAIT_F32, PLAIT_SUM, &work));
    CHECK_OK(plait_stream_call(plait_stream_current(), block_a_stream, NULL));
    exit(EXIT_SUCCESS);
  }
  CHECK_OK(plait_recv(me.world, &last_word, 1, PLAIT_I32, 1, 1, NULL, NULL));
  CHECK_EQUAL(last_word, 42);
  plait_status status = plait_recv(me.world, &last_word, 1, PLAIT_I32, 1, 2, NULL, NULL);
  CHECK_ERROR(status, PLAIT_ERROR_RANK_DIED, "rank 1", "without finalising");
}

TEST(a_death_is_seen_though_a_forked_child_lives_on, .ranks = {3}, .rounds = 2) {
  check_works(me.world);
  meet();
  if (me.rank == me.round) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
      doze(10 * PATIENCE);
      _exit(EXIT_SUCCESS);
    }
    kill_rank(me.rank);
  }
  double start = now();
  CHECK_STATUS(plait_barrier(me.world, NULL), PLAIT_ERROR_RANK_DIED);
  CHECK_ELAPSED(start, 0);
  CHECK_FAULT(me.world, PLAIT_ERROR_RANK_DIED, RANK(me.round));
}

TEST(a_rank_that_dies_after_finalizing_has_only_left, .ranks = {2}) {
  if (me.rank == 0) {
    leave();
    kill_rank(me.rank);
  }
  meet();
  doze(0.05);
  CHECK_ERROR(plait_barrier(me.world, NULL), PLAIT_ERROR_RANK_LEFT, "rank 0");
}

/* In even rounds the last rank never comes, and the others are killed while they wait for it. */
TEST(a_job_starts_where_the_last_start_up_crashed, .ranks = {3}, .rounds = 4, .unjoined = true) {
  plait_options options = me.round < 2 ? store_options() : job_options();
  if (me.round % 2 == 0) {
    options.interrupted = die_when_asked;
    if (me.rank < 2)
      FAIL("start-up gave \"%s\"", plait_status_name(plait_init(&options, &me.world)));
    return;
  }
  /* The others find the dead rank 0's keys first. */
  if (me.rank == 0)
    doze(0.1);
  join(&options);
  check_works(me.world);
}

TEST(a_stopped_rank_is_late_and_not_dead, .ranks = {4}, .rounds = 2) {
  const int stopped = me.round ? 0 : 2;
  call made = plain_call(me.world, ALLREDUCE, MIB);
  /* The second time it stops after it has started the call. */
  if (me.rank == stopped && me.round)
    start(&made);
  meet();
  if (me.rank == 1)
    stop_rank(stopped);
  if (me.rank != stopped) {
    ++*shared_counter();
    AWAIT(*shared_counter() >= 3);
    CHECK_OK(plait_group_set_timeout(me.world, BRIEF));
    CHECK_ERROR(doomed(made), PLAIT_ERROR_TIMEOUT, "allreduce #1", stopped ? "rank 2" : "rank 0");
    ++*shared_counter();
  }
  AWAIT(*shared_counter() == 6);
  if (me.rank == 1)
    continue_rank(stopped);
  if (me.rank == stopped && me.round) {
    CHECK_STATUS(plait_wait(made.work), PLAIT_ERROR_TIMEOUT);
    discard(&made);
  }
  CHECK_STATUS(doomed(made), PLAIT_ERROR_TIMEOUT);
  CHECK_FAULT(me.world, PLAIT_ERROR_TIMEOUT, RANK(stopped));
  exercise_all(copy_of_world(NULL), 100 * KIB, 0);
}

TEST(a_rank_that_is_stopped_for_a_while_only_delays_the_call, .ranks = {2}) {
  call made = plain_call(me.world, ALLREDUCE, MIB);
  if (me.rank == 0)
    stop_rank(1);
  else
    meet();
  start(&made);
  if (me.rank == 0) {
    CHECK_STATUS(plait_work_wait_for(made.work, BRIEF), PLAIT_PENDING);
    continue_rank(1);
    meet();
  }
  finish(&made);
}

TEST(a_stopped_rank_blocks_neither_new_calls_nor_finalizing, .ranks = {2}, .unjoined = true) {
  plait_options options = job_options();
  options.linger = 0.1;
  join(&options);
  meet();
  if (me.rank == 1)
    return;
  stop_rank(1);
  double start = now();
  for (int i = 0; i < 5000; i++) {
    plait_work *work = NULL;
    plait_group *group = i % 5 ? me.world : copy_of_world(NULL);
    CHECK_OK(i % 2 ? plait_barrier(group, &work) : plait_send(group, NULL, 0, PLAIT_U8, 1, i, &work));
    plait_work_release(work);
    if (i % 10 == 5)
      CHECK_OK(plait_group_abort(group, "there is no end to this"));
  }
  CHECK_STATUS(plait_finalize(me.world), PLAIT_ERROR_RANK_LEFT);
  me.world = NULL;
  CHECK_ELAPSED(start, 0.1);
  continue_rank(1);
}

/* The reader is stopped while it polls, so that on waking it may come upon the data before the news of the failure. */
TEST(a_reader_that_wakes_late_accepts_nothing_that_the_lender_has_overwritten, .ranks = {2}, .unjoined = true) {
  plait_options options = job_options();
  options.spin = PATIENCE;
  join(&options);
  const call_kind kinds[] = {BROADCAST, ALLGATHER, ALLREDUCE, SCATTER, me.rank ? RECEIVE : SEND};
  for (int i = 0; i < 8 * COUNT_OF(kinds); i++) {
    call made = plain_call(copy_of_world(NULL), kinds[i / 8], 2 * KIB << i % 8);
    made.root = made.kind == SEND;
    made.memory = SHAREABLE;
    exercise(made);
    if (me.rank == 1)
      start(&made);
    meet();
    plait_status status = PLAIT_OK;
    if (me.rank == 0) {
      doze(6e-3);
      stop_rank(1);
      CHECK_OK(plait_group_set_timeout(made.group, 0.01));
      prepare(&made);
      status = issue(&made, NULL);
      scribble(&made);
      continue_rank(1);
    } else {
      status = plait_wait(made.work);
    }
    meet();
    if (status != PLAIT_OK) {
      CHECK_STATUS(status, PLAIT_ERROR_TIMEOUT);
      scribble(&made);
    }
    verify(&made);
  }
}

/* Rank 0 waits, with less time than both it and rank 1 are stopped for. Rank 2 is the user who presses Ctrl-Z. */
TEST(time_for_which_the_waiter_is_stopped_does_not_count, .ranks = {3}, .rounds = 3, .unjoined = true) {
  enum { TIMEOUT, LIMITED_WAIT, LINGER };
  const double limit = 3 * BRIEF;
  plait_options options = job_options();
  options.linger = limit;
  join(&options);
  plait_group *pair = NULL;
  plait_work *work = NULL;
  CHECK_OK(plait_group_split(me.world, me.rank < 2 ? 0 : PLAIT_NO_COLOR, 0, NULL, &pair));
  if (me.rank == 0) {
    CHECK_OK(plait_group_set_timeout(pair, me.round == TIMEOUT ? limit : PATIENCE));
    CHECK_OK(plait_barrier(pair, &work));
    ++*shared_counter();
    if (me.round != TIMEOUT)
      CHECK_OK(me.round == LINGER ? plait_group_destroy(pair) : plait_work_wait_for(work, limit));
    CHECK_OK(plait_wait(work));
  } else if (me.rank == 1) {
    AWAIT(*shared_counter() == 2);
    CHECK_OK(plait_barrier(pair, NULL));
  } else {
    AWAIT(*shared_counter() == 1);
    doze(0.05);
    stop_rank(0);
    stop_rank(1);
    doze(limit);
    continue_rank(0);
    continue_rank(1);
    doze(BRIEF * 1.2);
    ++*shared_counter();
  }
}

/* The dead rank's neighbour proves its death. The receiver is on another host, and has no connection to it. */
TEST(a_receive_from_any_of_many_ranks_learns_of_a_proven_death, .ranks = {66}, .unjoined = true) {
  plait_options options = job_options();
  options.host = me.rank == 0 ? "receiver" : "senders";
  options.transport = "auto";
  options.timeout = INFINITY;
  join(&options);
  meet();
  if (me.rank == 43)
    kill_self_soon(NULL);
  if (me.rank == 0)
    CHECK_ERROR(plait_recv(me.world, NULL, 0, PLAIT_U8, PLAIT_ANY_SOURCE, 0, NULL, NULL), PLAIT_ERROR_RANK_DIED,
                "rank 43");
}

/* In the tree only rank 2 hears from rank 3, and rank 2 never comes. */
TEST(a_collective_learns_of_a_death_behind_a_late_rank, .ranks = {4}, .needs = ONE_HOST, .unjoined = true) {
  plait_options options = job_options();
  options.algorithm = "allreduce=tree";
  options.timeout = INFINITY;
  join(&options);
  meet();
  if (me.rank == 3)
    kill_self_soon(NULL);
  if (me.rank < 2)
    CHECK_ERROR(doomed(plain_call(me.world, ALLREDUCE, 1)), PLAIT_ERROR_RANK_DIED, "rank 3");
}
