/* The diagnosis of made-up status records: those of a job of 16,384 ranks, and some that have been damaged. */
#include "base/hash.h"
#include "diagnose/records.h"
#include "diagnose/status_protocol.h"
#include "group/operation.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { LARGE = 16384, WORLD = 1, SIDE, NOBODY = -1 };

/* The rank is a member of the world, and blocked in a receive from source. */
static void add_status(byte_buffer *records, int size, int rank, int source) {
  record_add(records, &(status_record){0, RECORD_REPORTER, 0, rank}, NULL, NULL);
  member_record member = {{0, RECORD_MEMBER, 0, rank}, WORLD, rank, .size = size};
  record_add(records, &member.head, "world", "");
  wait_record wait = {{0, RECORD_WAIT, WAIT_BLOCKS, rank}, WORLD, 1, OPERATION_RECEIVE, source, 0, 60};
  if (source != NOBODY)
    record_add(records, &wait.head, "recv #1", "recv");
}

/* Each rank waits for the next, and the last for last_source. */
static byte_buffer pipeline(int size, int last_source) {
  byte_buffer records = {0};
  for (int rank = 0; rank < size; rank++)
    add_status(&records, size, rank, rank + 1 < size ? rank + 1 : last_source);
  return records;
}

static void the_end_of_a_long_chain_is_the_one_culprit(void **state) {
  (void)state;
  byte_buffer records = pipeline(LARGE, NOBODY);
  plait_inquiry *inquiry = NULL;
  assert_int_equal(inquiry_create(&records, LARGE, &inquiry), PLAIT_OK);
  const plait_finding *finding = plait_inquiry_finding(inquiry, 0);
  assert_false(finding->is_cycle);
  assert_int_equal(finding->ranks[0], LARGE - 1);
  assert_null(plait_inquiry_finding(inquiry, 1));
  plait_inquiry_destroy(inquiry);
}

static void a_long_cycle_is_listed_without_the_ranks_that_lead_to_it(void **state) {
  (void)state;
  enum { FIRST = 100 };
  byte_buffer records = pipeline(LARGE, FIRST);
  plait_inquiry *inquiry = NULL;
  assert_int_equal(inquiry_create(&records, LARGE, &inquiry), PLAIT_OK);
  const plait_finding *finding = plait_inquiry_finding(inquiry, 0);
  assert_true(finding->is_cycle);
  assert_int_equal(finding->rank_count, LARGE - FIRST);
  for (int i = 0; i < finding->rank_count; i++)
    assert_int_equal(finding->ranks[(i + 1) % finding->rank_count],
                     finding->ranks[i] + 1 < LARGE ? finding->ranks[i] + 1 : FIRST);
  assert_null(plait_inquiry_finding(inquiry, 1));
  plait_inquiry_destroy(inquiry);
}

static void add_member(byte_buffer *records, int rank, uint64_t group, uint64_t last_call, const char *failure) {
  member_record member = {{0, RECORD_MEMBER, MEMBER_IN_TOUCH, rank}, group, rank, 3, {.number = last_call}};
  record_add(records, &member.head, "name", failure);
}

static void add_collective(byte_buffer *records, int rank, uint64_t group, uint64_t number) {
  wait_record wait = {{0, RECORD_WAIT, WAIT_BLOCKS, rank}, group, number, OPERATION_COLLECTIVE, ANY_MEMBER, 0, 60};
  record_add(records, &wait.head, "barrier", "barrier");
}

static void check_lone_culprit(byte_buffer *records, int culprit) {
  plait_inquiry *inquiry = NULL;
  assert_int_equal(inquiry_create(records, 3, &inquiry), PLAIT_OK);
  const plait_finding *finding = plait_inquiry_finding(inquiry, 0);
  assert_non_null(finding);
  assert_false(finding->is_cycle);
  assert_int_equal(finding->ranks[0], culprit);
  assert_null(plait_inquiry_finding(inquiry, 1));
  plait_inquiry_destroy(inquiry);
}

/* Rank 2 is stopped, and rank 0 waits for both others on the world. Rank 1 answered while it waited on the side group,
 * and rank 0 after that group had failed. Rank 2 had left the side group's call unfinished, or had no part in it. */
static void a_wait_on_a_group_that_has_ended_since_names_nobody_else(void **state) {
  (void)state;
  enum { FAILED, FAILED_WITHOUT_RANK_2, DESTROYED };
  for (int ending = FAILED; ending <= DESTROYED; ending++) {
    byte_buffer records = {0};
    record_add(&records, &(status_record){0, RECORD_REPORTER, 0, 0}, NULL, NULL);
    add_member(&records, 0, WORLD, 1, "");
    if (ending != DESTROYED)
      add_member(&records, 0, SIDE, 1, "timed out");
    add_collective(&records, 0, WORLD, 1);
    record_add(&records, &(status_record){0, RECORD_STATE, PLAIT_RANK_STOPPED, 2}, NULL, NULL);
    add_member(&records, 2, WORLD, 0, "");
    record_add(&records, &(status_record){0, RECORD_REPORTER, 0, 1}, NULL, NULL);
    add_member(&records, 1, WORLD, 0, "");
    add_member(&records, 1, SIDE, 2, "");
    add_collective(&records, 1, SIDE, 2);
    add_member(&records, 0, SIDE, 1, "");
    if (ending != FAILED_WITHOUT_RANK_2)
      add_member(&records, 2, SIDE, 0, "");
    check_lone_culprit(&records, 2);
  }
}

/* Rank 1 has never been reached, and rank 2 may have done its part before it ended. */
static void a_silent_rank_is_named_before_one_that_has_ended(void **state) {
  (void)state;
  const plait_rank_state endings[] = {PLAIT_RANK_UNREACHABLE, PLAIT_RANK_FINALIZED};
  for (int i = 0; i < 2; i++) {
    byte_buffer records = {0};
    record_add(&records, &(status_record){0, RECORD_REPORTER, 0, 0}, NULL, NULL);
    for (int rank = 0; rank < 3; rank++)
      add_member(&records, rank, WORLD, rank == 0, "");
    add_collective(&records, 0, WORLD, 1);
    record_add(&records, &(status_record){0, RECORD_STATE, endings[i], 2}, NULL, NULL);
    check_lone_culprit(&records, 1);
  }
}

static void add_counters(byte_buffer *records, int rank) {
  counters_record record = {{0, RECORD_COUNTERS, 0, rank}, WORLD, .member = rank};
  for (int id = 0; id <= TRANSPORT_COUNT; id++)
    record.counters[id] = (plait_counters)PLAIT_COUNTERS_INIT;
  record_add(records, &record.head, NULL, NULL);
}

/* Over 10 s, the rank has waited for one reason. Each host has 8 ranks. */
static void add_waiting(byte_buffer *records, int rank, double seconds, wait_reason reason) {
  waiting_record waiting = {
      {0, RECORD_WAITING, 0, rank}, rank / 8, 0, {{10, seconds}, {10, seconds}}, .cpu = {.cpus = 1}};
  reason_record part = {{0, RECORD_REASON, 0, rank}, PLAIT_PERIOD_WHOLE, reason, seconds};
  record_add(records, &waiting.head, NULL, NULL);
  record_add(records, &part.head, NULL, NULL);
}

static plait_inquiry *inquire_waiting(void (*add)(byte_buffer *records, int rank)) {
  byte_buffer records = {0};
  for (int rank = 0; rank < LARGE; rank++)
    add(&records, rank);
  plait_inquiry *inquiry = NULL;
  assert_int_equal(inquiry_create(&records, LARGE, &inquiry), PLAIT_OK);
  return inquiry;
}

static void wait_for_the_next(byte_buffer *records, int rank) {
  add_waiting(records, rank, 4, (wait_reason){PLAIT_WAIT_LATE, (rank + 1) % LARGE, -1});
}

static void wait_for_rank_77(byte_buffer *records, int rank) {
  add_waiting(records, rank, rank == 77 ? 3 : 4, (wait_reason){PLAIT_WAIT_LATE, rank == 77 ? 0 : 77, -1});
}

static void wait_for_own_link(byte_buffer *records, int rank) {
  add_waiting(records, rank, 4, (wait_reason){PLAIT_WAIT_LINK, rank & ~8, rank | 8});
}

static void only_what_stands_out_is_blamed_for_waiting(void **state) {
  (void)state;
  plait_inquiry *balanced = inquire_waiting(wait_for_the_next), *late = inquire_waiting(wait_for_rank_77),
                *network = inquire_waiting(wait_for_own_link);
  assert_null(plait_inquiry_slowdown(balanced, PLAIT_PERIOD_WHOLE, 0));
  const plait_slowdown *found = plait_inquiry_slowdown(late, PLAIT_PERIOD_WHOLE, 0);
  assert_true(found->kind == PLAIT_SLOW_RANK && found->ranks[0] == 77 && fabs(found->share - 0.4) < 1e-9);
  assert_null(plait_inquiry_slowdown(late, PLAIT_PERIOD_WHOLE, 1));
  found = plait_inquiry_slowdown(network, PLAIT_PERIOD_WHOLE, 0);
  assert_true(found->kind == PLAIT_SLOW_LINK && found->rank_count == 0);
  assert_null(plait_inquiry_slowdown(network, PLAIT_PERIOD_WHOLE + 1, 0));
  assert_null(plait_inquiry_waiting(network, PLAIT_PERIOD_WHOLE, LARGE));
  plait_inquiry_destroy(balanced);
  plait_inquiry_destroy(late);
  plait_inquiry_destroy(network);
}

static double seconds_for(wait_history *history, plait_period period, double now, int rank) {
  wait_tally tally = wait_history_read(history, period, now);
  for (int i = 0; i < tally.count; i++)
    if (tally.entries[i].reason.rank == rank)
      return tally.entries[i].seconds;
  return 0;
}

static void a_new_culprit_gets_a_place_among_many_old_reasons(void **state) {
  (void)state;
  enum { STEPS = 100000, NEW = LARGE - 1 };
  wait_history history;
  wait_history_init(&history, 0);
  for (int step = 0; step < STEPS; step++) {
    int rank = step >= STEPS - 1000 && step % 2 ? NEW : step % 1000;
    wait_history_add(&history, (wait_reason){PLAIT_WAIT_LATE, rank, -1}, 0.01, 0.01 * step);
  }
  assert_true(fabs(seconds_for(&history, PLAIT_PERIOD_WHOLE, 0.01 * STEPS, NEW) - 5) < 0.1);
  assert_true(fabs(seconds_for(&history, PLAIT_PERIOD_RECENT, 0.01 * STEPS + 1, NEW) - 2.5) < 0.1);
  assert_true(seconds_for(&history, PLAIT_PERIOD_RECENT, 0.01 * STEPS + 11, NEW) == 0);
}

static void damaged_records_are_refused_or_name_only_ranks_of_the_job(void **state) {
  (void)state;
  enum { SIZE = 4, ROUNDS = 20000 };
  int accepted = 0, with_counters = 0;
  for (uint64_t round = 0; round < ROUNDS; round++) {
    byte_buffer records = pipeline(SIZE, (int)(round % SIZE));
    add_counters(&records, SIZE - 1);
    add_waiting(&records, 0, 4,
                round % 2 ? (wait_reason){PLAIT_WAIT_LATE, 1, -1} : (wait_reason){PLAIT_WAIT_LINK, 0, 1});
    for (uint64_t damage = 0; damage <= round % 3; damage++) {
      uint64_t random = hash_add(round, damage << 32);
      ((unsigned char *)records.bytes)[(random >> 8) % records.length] = random & 0x80 ? random : random % 6;
    }
    plait_inquiry *inquiry = NULL;
    accepted += inquiry_create(&records, SIZE, &inquiry) == PLAIT_OK;
    const plait_finding *finding;
    for (int i = 0; (finding = plait_inquiry_finding(inquiry, i)); i++)
      for (int place = 0; place < finding->rank_count; place++)
        assert_in_range(finding->ranks[place], 0, SIZE - 1);
    const plait_slowdown *slowdown;
    for (int i = 0; (slowdown = plait_inquiry_slowdown(inquiry, PLAIT_PERIOD_WHOLE, i)); i++)
      for (int place = 0; place < slowdown->rank_count; place++)
        assert_in_range(slowdown->ranks[place], 0, SIZE - 1);
    const plait_counters *counters = plait_inquiry_counters(inquiry, 0, SIZE - 1, NULL);
    with_counters += counters != NULL;
    assert_true(!counters || (counters->struct_size == sizeof *counters && isfinite(counters->wait_seconds)));
    plait_inquiry_destroy(inquiry);
  }
  assert_in_range(accepted, 1, ROUNDS - 1);
  assert_in_range(with_counters, 1, accepted - 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_end_of_a_long_chain_is_the_one_culprit),
      cmocka_unit_test(a_long_cycle_is_listed_without_the_ranks_that_lead_to_it),
      cmocka_unit_test(a_wait_on_a_group_that_has_ended_since_names_nobody_else),
      cmocka_unit_test(a_silent_rank_is_named_before_one_that_has_ended),
      cmocka_unit_test(only_what_stands_out_is_blamed_for_waiting),
      cmocka_unit_test(a_new_culprit_gets_a_place_among_many_old_reasons),
      cmocka_unit_test(damaged_records_are_refused_or_name_only_ranks_of_the_job),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
