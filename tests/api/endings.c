/* Ending calls and groups on purpose: aborting, interrupting, destroying and finalizing. */
#include "calls.h"

static void abort_soon(void *group) {
  doze(0.1);
  CHECK_OK(plait_group_abort(group, "100%s of the data is lost"));
}

TEST(an_abort_frees_blocked_ranks_and_they_may_form_a_new_group, .ranks = {3}) {
  if (me.rank == 2) {
    AWAIT(plait_group_status(me.world) != PLAIT_OK);
    CHECK_FAULT(me.world, PLAIT_ERROR_ABORTED, RANK(1));
    return;
  }
  double start = now();
  pthread_t aborter = me.rank == 1 ? start_thread(abort_soon, me.world) : pthread_self();
  CHECK_ERROR(doomed(plain_call(me.world, ALLREDUCE, 100000)), PLAIT_ERROR_ABORTED, "\"world\"", "rank 1",
              "100%s of the data is lost");
  CHECK_ELAPSED(start, 0);
  if (me.rank == 1)
    finish_thread(aborter);
  plait_group *pair = NULL;
  CHECK_OK(plait_group_from_ranks(me.world, (int[]){0, 1}, 2, NULL, &pair));
  exercise_all(pair, 100 * KIB, 0);
}

TEST(a_failed_group_refuses_every_call_and_keeps_its_first_cause, .ranks = {1, 2}) {
  plait_group *group = copy_of_world(NULL);
  if (me.rank == 0)
    CHECK_OK(plait_group_abort(group, "first cause"));
  AWAIT(plait_group_status(group) != PLAIT_OK);
  CHECK_OK(plait_group_abort(group, "second cause"));
  for (call_kind kind = 0; kind <= RECEIVE; kind++) {
    call made = plain_call(group, kind, 4);
    prepare(&made);
    CHECK_ERROR(issue(&made, NULL), PLAIT_ERROR_ABORTED, "first cause");
    CHECK_ERROR(issue(&made, &made.work), PLAIT_ERROR_ABORTED, "first cause");
    CHECK(!made.work);
    discard(&made);
  }
  plait_group *child = NULL;
  CHECK_STATUS(plait_group_split(group, 0, 0, NULL, &child), PLAIT_ERROR_ABORTED);
  CHECK_FAULT(group, PLAIT_ERROR_ABORTED, RANK(0));
  CHECK_OK(plait_group_destroy(group));
  check_works(me.world);
}

TEST(an_abort_reaches_a_rank_that_makes_the_group_later, .ranks = {2}) {
  if (me.rank == 0)
    CHECK_OK(plait_group_abort(copy_of_world("late"), "too early"));
  check_works(me.world);
  if (me.rank == 1)
    CHECK_ERROR(plait_barrier(copy_of_world("late"), NULL), PLAIT_ERROR_ABORTED, "too early");
}

TEST(buffers_are_left_alone_after_an_abort_and_peers_accept_no_wrong_data, .ranks = {3}) {
  for (int round = 0; round < 2 * BARRIER; round++) {
    call made = plain_call(copy_of_world(NULL), (call_kind)(round / 2), 100000);
    made.memory = round % 2 ? SHAREABLE : ORDINARY;
    prepare(&made);
    meet();
    plait_status status = issue(&made, &made.work);
    if (me.rank == 0) {
      doze(1e-5 * (double)(mix((uint64_t)round, 0) % 100));
      CHECK_OK(plait_group_abort(made.group, NULL));
      scribble(&made);
    }
    if (status == PLAIT_OK)
      status = plait_wait(made.work);
    if (status != PLAIT_OK) {
      CHECK_STATUS(status, PLAIT_ERROR_ABORTED);
      scribble(&made);
    }
    check_works(me.world);
    verify(&made);
    CHECK_OK(plait_group_destroy(made.group));
  }
}

static void join_with_linger(double seconds) {
  plait_options options = job_options();
  options.linger = seconds;
  join(&options);
}

TEST(destroying_cancels_unfinished_work_after_the_linger, .ranks = {3}, .unjoined = true) {
  join_with_linger(BRIEF / 2);
  plait_group *group = copy_of_world("tp");
  call made = plain_call(group, ALLREDUCE, MIB);
  if (me.rank == 1) {
    start(&made);
    double begun = now();
    CHECK_STATUS(plait_group_destroy(group), PLAIT_ERROR_RANK_LEFT);
    CHECK_ELAPSED(begun, BRIEF / 2);
    CHECK_STATUS(plait_work_test(made.work), PLAIT_ERROR_RANK_LEFT);
    plait_work_release(made.work);
    discard(&made);
  }
  meet();
  if (me.rank != 1) {
    CHECK_ERROR(doomed(made), PLAIT_ERROR_RANK_LEFT, "\"tp\"", "rank 1");
    CHECK_FAULT(group, PLAIT_ERROR_RANK_LEFT, RANK(1));
  }
  check_works(me.world);
}

typedef enum sighting {
  NOBODY,
  PEEK,
  OBSERVER,
  HANDLE,
  GROUP_STATUS,
  LATER_CALL,
  STREAM,
  FUNCTION,
  OWN_ABORT,
  SIGHTINGS
} sighting;

static void count_failure(void *unused, plait_status status) {
  (void)unused;
  *shared_counter() += status == PLAIT_ERROR_ABORTED;
}

static void see_the_failure(sighting way, plait_group *group, plait_work *work) {
  if (way == HANDLE) {
    CHECK_STATUS(plait_work_wait_for(work, PATIENCE), PLAIT_ERROR_ABORTED);
  } else if (way == PEEK) {
    AWAIT(plait_work_peek(work) == PLAIT_ERROR_ABORTED);
  } else if (way == GROUP_STATUS) {
    AWAIT(plait_group_status(group) == PLAIT_ERROR_ABORTED);
  } else if (way == LATER_CALL) {
    CHECK_STATUS(plait_barrier(group, NULL), PLAIT_ERROR_ABORTED);
  } else if (way == STREAM) {
    CHECK_OK(plait_stream_wait_work(plait_stream_current(), work));
    CHECK_STATUS(plait_stream_synchronize(plait_stream_current()), PLAIT_ERROR_ABORTED);
  } else if (way == FUNCTION || way == OBSERVER) {
    CHECK_OK((way == FUNCTION ? plait_work_on_completion : plait_work_observe)(work, count_failure, NULL));
    AWAIT(*shared_counter() == 1);
  } else if (way == OWN_ABORT) {
    CHECK_OK(plait_group_abort(group, NULL));
  }
}

/* Rank 0 can see only the second of two calls fail, and its group is gone by the time that it finalizes. */
TEST(finalizing_returns_the_failure_that_nobody_has_seen, .ranks = {2}, .rounds = SIGHTINGS) {
  plait_group *group = copy_of_world("forgotten");
  plait_work *work = NULL;
  for (int i = 0; me.rank == 0 && i < 2; i++) {
    plait_work_release(work);
    CHECK_OK(plait_barrier(group, &work));
  }
  meet();
  if (me.rank == 1) {
    CHECK_OK(plait_group_abort(group, "the cause"));
    return;
  }
  see_the_failure((sighting)me.round, group, work);
  plait_work_release(work);
  CHECK_OK(plait_group_destroy(group));
  if (me.round <= OBSERVER) {
    CHECK_ERROR(plait_finalize(me.world), PLAIT_ERROR_ABORTED, "barrier #1", "\"forgotten\"", "rank 1", "the cause");
    me.world = NULL;
  }
}

TEST(finalizing_lingers_once_for_all_groups, .ranks = {2}, .unjoined = true) {
  enum { GROUPS = 100 };
  join_with_linger(BRIEF);
  plait_group *groups[GROUPS];
  for (int i = 0; i < GROUPS; i++) {
    plait_work *work = NULL;
    groups[i] = copy_of_world(NULL);
    if (me.rank == 0)
      CHECK_OK(plait_barrier(groups[i], &work));
    plait_work_release(work);
  }
  if (me.rank == 0) {
    double start = now();
    CHECK_STATUS(plait_finalize(me.world), PLAIT_ERROR_RANK_LEFT);
    CHECK_ELAPSED(start, BRIEF);
    me.world = NULL;
  }
  meet();
  for (int i = 0; me.rank == 1 && i < GROUPS; i++)
    CHECK_ERROR(doomed(plain_call(groups[i], BARRIER, 0)), PLAIT_ERROR_RANK_LEFT, "rank 0");
}

TEST(a_message_arrives_though_its_sender_dropped_the_handle_and_left, .ranks = {2}, .unjoined = true) {
  for (size_t count = 1; count <= MIB; count *= KIB) {
    join_with_linger(PATIENCE);
    if (me.rank == 0) {
      call made = send_call(me.world, 1, 0, count, 0);
      start(&made);
      plait_work_release(made.work);
      CHECK_OK(plait_group_destroy(me.world));
      me.world = NULL;
      scribble(&made);
      discard(&made);
    } else {
      doze(BRIEF / 2);
      exercise(receive_call(me.world, 0, 0, count, 0));
    }
  }
}

TEST(a_rank_may_leave_as_soon_as_its_own_part_is_done, .ranks = {2, 5}, .unjoined = true) {
  for (int round = 0; round < 2 * COLLECTIVES; round++) {
    join_with_linger(PATIENCE);
    call made = varied_call(me.world, (call_kind)(round / 2), round % 2 ? 8 : 100 * KIB, 0);
    if (me.rank == (made.root + 1) % me.size)
      doze(5e-3);
    exercise(made);
    leave();
  }
}

TEST(a_rank_that_has_left_is_named_by_those_that_need_it, .ranks = {3}) {
  call calls[] = {plain_call(copy_of_world(NULL), BARRIER, 0), plain_call(copy_of_world(NULL), ALLREDUCE, MIB),
                  receive_call(copy_of_world(NULL), 2, 0, 1, 0), send_call(copy_of_world(NULL), 2, 0, MIB, 0)};
  if (me.rank == 2) {
    doze(0.05);
    for (int i = 0; i < COUNT_OF(calls); i++)
      CHECK_OK(plait_group_destroy(calls[i].group));
    meet();
    leave();
    return;
  }
  double start = now();
  for (int i = 0; i < COUNT_OF(calls); i++) {
    CHECK_ERROR(doomed(calls[i]), PLAIT_ERROR_RANK_LEFT, "rank 2");
    CHECK_FAULT(calls[i].group, PLAIT_ERROR_RANK_LEFT, RANK(2));
  }
  meet();
  CHECK_ERROR(plait_barrier(copy_of_world("never made by rank 2"), NULL), PLAIT_ERROR_RANK_LEFT, "rank 2");
  CHECK_ELAPSED(start, 0);
}

TEST(messages_still_pass_between_the_ranks_that_stay, .ranks = {3}) {
  if (me.rank == 2)
    leave();
  meet();
  doze(0.05);
  if (me.rank < 2)
    exercise(me.rank ? receive_call(me.world, 0, 0, 100000, 0) : send_call(me.world, 1, 0, 100000, 0));
}

static bool note_that_it_waits(void *waiting) {
  *(atomic_bool *)waiting = true;
  return false;
}

static void wait_in_vain(void *world) { CHECK_STATUS(plait_barrier(world, NULL), PLAIT_ERROR_RANK_LEFT); }

TEST(finalizing_frees_another_thread_that_is_blocked_in_a_call, .ranks = {2}, .rounds = 2, .unjoined = true) {
  atomic_bool waiting = false;
  plait_options options = job_options();
  options.linger = 0;
  options.spin = me.round ? PATIENCE : 0;
  options.interrupted = note_that_it_waits;
  options.interrupted_context = &waiting;
  join(&options);
  waiting = false;
  if (me.rank == 0) {
    pthread_t thread = start_thread(wait_in_vain, me.world);
    AWAIT(waiting);
    CHECK_STATUS(plait_finalize(me.world), PLAIT_ERROR_RANK_LEFT);
    me.world = NULL;
    finish_thread(thread);
  }
}

typedef struct interruption {
  int questions_left;
  pthread_t asked_on;
} interruption;

static bool interrupt_in_time(void *context) {
  interruption *plan = context;
  CHECK(pthread_equal(plan->asked_on, pthread_self()));
  return plan->questions_left > 0 && --plan->questions_left == 0;
}

static plait_options interruptible_options(interruption *plan) {
  plan->asked_on = pthread_self();
  plait_options options = job_options();
  options.interrupted = interrupt_in_time;
  options.interrupted_context = plan;
  return options;
}

TEST(the_interrupted_hook_ends_a_blocked_call_and_aborts_its_group, .ranks = {2}, .unjoined = true) {
  interruption plan = {0};
  plait_options options = interruptible_options(&plan);
  join(&options);
  call calls[] = {plain_call(copy_of_world(NULL), BARRIER, 0), receive_call(copy_of_world(NULL), 1, 0, 1, 0),
                  plain_call(copy_of_world(NULL), ALLREDUCE, 100000)};
  for (int i = 0; i < COUNT_OF(calls) && me.rank == 0; i++) {
    double begun = now();
    plan.questions_left = 2;
    if (calls[i].kind == ALLREDUCE) {
      start(&calls[i]);
      CHECK_STATUS(plait_wait(calls[i].work), PLAIT_ERROR_INTERRUPTED);
      discard(&calls[i]);
    } else {
      CHECK_STATUS(doomed(calls[i]), PLAIT_ERROR_INTERRUPTED);
    }
    CHECK_ELAPSED(begun, 0);
  }
  for (int i = 0; i < COUNT_OF(calls) && me.rank == 1; i++) {
    AWAIT(plait_group_status(calls[i].group) != PLAIT_OK);
    CHECK_FAULT(calls[i].group, PLAIT_ERROR_ABORTED, RANK(0));
  }
  check_works(me.world);
  leave();
}

TEST(the_interrupted_hook_ends_start_up, .ranks = {2}, .unjoined = true) {
  for (int alone = 0; alone < me.size; alone++) {
    interruption plan = {.questions_left = 2};
    plait_options options = interruptible_options(&plan);
    double start = now();
    if (me.rank == alone)
      CHECK_STATUS(plait_init(&options, &me.world), PLAIT_ERROR_INTERRUPTED);
    CHECK_ELAPSED(start, 0);
  }
}
