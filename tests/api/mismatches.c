/* Ranks that disagree on a call all get an error that shows both sides. */
#include "calls.h"
#include <stdlib.h>

static void check_blamed(plait_group *group, int odd_rank) {
  int ranks[3];
  CHECK_STATUS(plait_group_status(group), PLAIT_ERROR_MISMATCH);
  CHECK_EQUAL(plait_group_faulty_ranks(group, ranks, COUNT_OF(ranks)), 2);
  CHECK(ranks[0] < ranks[1] && (ranks[0] == odd_rank || ranks[1] == odd_rank));
}

/* Each rank in turn makes the odd call while the others make the usual one. */
static void check_shown(call usual, call odd, const char *usual_words, const char *odd_words) {
  for (int odd_rank = 0; odd_rank < me.size; odd_rank++) {
    call made = me.rank == odd_rank ? odd : usual;
    made.group = copy_of_world("pipeline");
    check_works(made.group);
    meet();
    double start = now();
    prepare(&made);
    plait_status status = issue(&made, NULL);
    discard(&made);
    if (status == PLAIT_OK) {
      CHECK(made.count == 0 || (made.kind != ALLREDUCE && made.kind != ALLGATHER && made.kind != ALLTOALL));
      status = plait_barrier(made.group, NULL);
    }
    CHECK_ERROR(status, PLAIT_ERROR_MISMATCH, "\"pipeline\"", usual_words, odd_words);
    CHECK_ELAPSED(start, 0);
    CHECK_ERROR(plait_barrier(made.group, NULL), PLAIT_ERROR_MISMATCH, usual_words, odd_words);
    check_blamed(made.group, odd_rank);
    meet();
    CHECK_OK(plait_group_destroy(made.group));
  }
  check_works(me.world);
}

static call of_count(call_kind kind, size_t count) { return plain_call(NULL, kind, count); }

static call of_values(size_t count, recipe values) {
  return (call){.kind = ALLREDUCE, .count = count, .values = values};
}

TEST(different_counts_are_shown, .ranks = {2, 3, 5}) {
  const call_kind kinds[] = {ALLREDUCE, REDUCE, REDUCE_SCATTER, ALLGATHER, GATHER, SCATTER, ALLTOALL, BROADCAST};
  for (int i = 0; i < COUNT_OF(kinds); i++)
    check_shown(of_count(kinds[i], 1000), of_count(kinds[i], 998), "1000", "998");
}

TEST(counts_that_lead_to_different_algorithms_are_shown, .ranks = {2, 4, 9}) {
  check_shown(of_count(ALLREDUCE, 200000), of_count(ALLREDUCE, 7), "200000", "7");
  check_shown(of_count(BROADCAST, 7), of_count(BROADCAST, 200000), "7", "200000");
  check_shown(of_count(ALLREDUCE, 1000), of_count(ALLREDUCE, 0), "1000", "0");
}

TEST(different_types_are_shown, .ranks = {2, 3}) {
  for (size_t count = 1; count <= 100000; count *= 100000) {
    check_shown(of_values(count, (recipe){.dtype = PLAIT_F32}), of_values(count, (recipe){.dtype = PLAIT_I32}),
                "float32", "int32");
    check_shown(of_values(count, (recipe){.dtype = PLAIT_F16}), of_values(count, (recipe){.dtype = PLAIT_BF16}),
                "float16", "bfloat16");
  }
}

TEST(different_reductions_and_factors_are_shown, .ranks = {2, 3}) {
  for (size_t count = 1; count <= 100000; count *= 100000) {
    check_shown(of_values(count, (recipe){.dtype = PLAIT_F32}),
                of_values(count, (recipe){.dtype = PLAIT_F32, .op = PLAIT_MAX}), "sum", "max");
    check_shown(of_values(count, (recipe){.dtype = PLAIT_F32, .factor = 0.25}),
                of_values(count, (recipe){.dtype = PLAIT_F32, .factor = 0.5}), "0.25", "0.5");
  }
}

TEST(different_roots_are_shown, .ranks = {2, 3, 5}) {
  const call_kind kinds[] = {BROADCAST, REDUCE, GATHER, SCATTER};
  for (int i = 0; i < 2 * COUNT_OF(kinds); i++) {
    call odd = of_count(kinds[i / 2], i % 2 ? 50000 : 2);
    odd.root = 1;
    check_shown(of_count(odd.kind, odd.count), odd, "root 0", "root 1");
  }
}

TEST(any_two_different_calls_are_shown, .ranks = {2, 3}) {
  const call_kind kinds[] = {ALLREDUCE, REDUCE,   REDUCE_SCATTER, ALLGATHER, GATHER,
                             SCATTER,   ALLTOALL, BROADCAST,      BARRIER};
  for (int usual = 0; usual < COUNT_OF(kinds); usual++)
    for (int odd = 0; odd < usual; odd++)
      check_shown(of_count(kinds[usual], 4), of_count(kinds[odd], 4), kind_name(kinds[usual]), kind_name(kinds[odd]));
}

/* Only rank 1's block holds anything: 1000 elements as the others see it, and count as this rank does. */
static plait_status call_unevenly(plait_group *group, call_kind kind, size_t count, const float *in, float *out) {
  const size_t usual[] = {0, 1000, 0};
  const size_t counts[] = {0, count, 0};
  switch (kind) {
  case REDUCE_SCATTERV:
    return plait_reduce_scatterv(group, in, counts, NULL, out, PLAIT_F32, PLAIT_SUM, NULL);
  case ALLGATHERV:
    return plait_allgatherv(group, in, out, counts, NULL, PLAIT_F32, NULL);
  case GATHERV:
    return plait_gatherv(group, in, counts[me.rank], out, usual, NULL, PLAIT_F32, 0, NULL);
  case SCATTERV:
    return plait_scatterv(group, in, usual, NULL, out, counts[me.rank], PLAIT_F32, 0, NULL);
  default:
    return plait_alltoallv(group, in, (size_t[]){me.rank == 1 ? count : 0, 0, 0}, NULL, out,
                           me.rank == 0 ? usual : (size_t[]){0, 0, 0}, NULL, PLAIT_F32, NULL);
  }
}

TEST(different_counts_of_an_uneven_call_are_shown, .ranks = {2, 3}) {
  const call_kind kinds[] = {REDUCE_SCATTERV, ALLGATHERV, GATHERV, SCATTERV, ALLTOALLV};
  const size_t odd_counts[] = {998, 0, 100000};
  const char *odd_words[] = {"998", "0", "100000"};
  float *in = allocate(100000, sizeof *in);
  float *out = allocate(100000, sizeof *out);
  for (int i = 0; i < COUNT_OF(kinds) * COUNT_OF(odd_counts); i++) {
    call_kind kind = kinds[i / COUNT_OF(odd_counts)];
    int odd = i % COUNT_OF(odd_counts);
    describe("%s with %s", kind_name(kind), odd_words[odd]);
    plait_group *group = copy_of_world(NULL);
    plait_status status = call_unevenly(group, kind, me.rank == 1 ? odd_counts[odd] : 1000, in, out);
    CHECK_ERROR(status == PLAIT_OK ? plait_barrier(group, NULL) : status, PLAIT_ERROR_MISMATCH, "1000", odd_words[odd]);
    check_blamed(group, 1);
  }
  free(in);
  free(out);
}

TEST(a_message_and_its_receive_must_agree, .ranks = {3}) {
  const recipe received[] = {{.dtype = PLAIT_F32}, {.dtype = PLAIT_F32}, {.dtype = PLAIT_I32}};
  const size_t counts[] = {998, 100000, 1000};
  const char *words[][2] = {{"1000", "998"}, {"1000", "100000"}, {"float32", "int32"}};
  for (int i = 0; i < COUNT_OF(counts); i++) {
    plait_group *group = copy_of_world(NULL);
    call calls[] = {send_call(group, 1, 0, 1000, 0), receive_call(group, 0, 0, counts[i], 0),
                    plain_call(group, BARRIER, 0)};
    calls[1].values = received[i];
    CHECK_ERROR(doomed(calls[me.rank]), PLAIT_ERROR_MISMATCH, words[i][0], words[i][1]);
    CHECK_FAULT(group, PLAIT_ERROR_MISMATCH, RANK(0) | RANK(1));
  }
}

TEST(fusing_hides_no_disagreement, .ranks = {2}) {
  float values[8] = {0};
  size_t first = me.rank ? 3 : 5;
  CHECK_OK(plait_batch_begin());
  CHECK_OK(plait_allreduce(me.world, values, values, first, PLAIT_F32, PLAIT_SUM, NULL));
  CHECK_OK(plait_allreduce(me.world, values + first, values + first, 8 - first, PLAIT_F32, PLAIT_SUM, NULL));
  CHECK_STATUS(plait_batch_end(NULL), PLAIT_ERROR_MISMATCH);
  CHECK_FAULT(me.world, PLAIT_ERROR_MISMATCH, RANK(0) | RANK(1));
}

TEST(a_mismatch_fails_the_calls_that_are_pending, .ranks = {2}) {
  call calls[] = {receive_call(me.world, 1 - me.rank, 0, 1, 0), plain_call(me.world, ALLREDUCE, me.rank ? 998 : 1000),
                  plain_call(me.world, ALLGATHER, 1)};
  if (me.rank == 1)
    meet();
  for (int i = 0; i < COUNT_OF(calls) - me.rank; i++)
    start(&calls[i]);
  if (me.rank == 0)
    meet();
  for (int i = 0; i < COUNT_OF(calls) - me.rank; i++) {
    CHECK_ERROR(plait_wait(calls[i].work), PLAIT_ERROR_MISMATCH, "1000", "998");
    discard(&calls[i]);
  }
}
