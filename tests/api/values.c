/* The bits that reductions give, for every type. */
#include "calls.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

static void exercise_reductions(const size_t *counts, int count_count) {
  uint64_t seed = (uint64_t)me.size;
  for (plait_dtype dtype = 0; dtype <= PLAIT_C128; dtype++)
    for (plait_op op = 0; op <= PLAIT_BXOR + 1; op++)
      for (int i = 0; i < 2 * count_count; i++) {
        call made = plain_call(me.world, (call_kind)draw(&seed, REDUCE_SCATTERV + 1), counts[i / 2]);
        made.values = (recipe){dtype, i % 2, op > PLAIT_BXOR ? PLAIT_SUM : op, op > PLAIT_BXOR ? 0.3 : 0, seed};
        made.in_place = draw(&seed, 2);
        if (is_defined(&made.values))
          exercise(made);
      }
}

TEST(every_type_and_reduction_follows_the_pairwise_tree, .ranks = {1, 2, 3, 5, 8}) {
  const size_t counts[] = {2, 131};
  exercise_reductions(counts, COUNT_OF(counts));
}

TEST(every_type_and_reduction_is_right_over_many_tiles, .ranks = {3}, .unjoined = true) {
  plait_options options = job_options();
  options.tile = 256;
  join(&options);
  exercise_reductions((size_t[]){1500}, 1);
}

TEST(ranks_with_any_instruction_sets_get_the_same_bits, .ranks = {3}, .unjoined = true) {
  int sets = 0;
  while (plait_isa_name(sets))
    sets++;
  CHECK(sets > 0);
  for (int index = 0; index < sets; index++) {
    plait_options options = job_options();
    options.name = plait_isa_name(index);
    options.isa = plait_isa_name((index + me.rank) % sets);
    join(&options);
    exercise_reductions((size_t[]){203}, 1);
  }
}

TEST(every_type_is_moved_with_its_bits_unchanged, .ranks = {3}) {
  for (plait_dtype dtype = 0; dtype <= PLAIT_C128; dtype++)
    for (call_kind kind = ALLGATHER; kind <= BROADCAST; kind++) {
      call made = varied_call(me.world, kind, 0, dtype);
      made.values = (recipe){.dtype = dtype, .wild = true, .seed = kind};
      made.count = 300;
      exercise(made);
    }
}

TEST(values_give_the_same_bits_alone_and_inside_a_large_buffer, .ranks = {4}) {
  enum { COUNT = 1000, OFFSET = 1234567 };
  const size_t total = 32 * MIB / sizeof(float);
  float *large = allocate(total, sizeof *large);
  uint32_t alone[COUNT];
  for (int part = 0; part < 4; part++)
    write_input(&(recipe){.dtype = PLAIT_F32}, me.rank, part, alone + part * COUNT / 4, COUNT / 4);
  memcpy(large + OFFSET, alone, sizeof alone);
  CHECK_OK(plait_allreduce(me.world, alone, alone, COUNT, PLAIT_F32, PLAIT_SUM, NULL));
  CHECK_OK(plait_allreduce(me.world, large, large, total, PLAIT_F32, PLAIT_SUM, NULL));
  CHECK(memcmp((const void *)(large + OFFSET), alone, sizeof alone) == 0);
  free(large);
}

/* The all-reduce of one element, given and returned as bits. */
static uint64_t reduced(plait_dtype dtype, plait_op op, uint64_t bits) {
  uint64_t result = 0;
  CHECK_OK(plait_allreduce(me.world, &bits, &result, 1, dtype, op, NULL));
  return result;
}

static const plait_dtype real_floats[] = {PLAIT_F8E4M3, PLAIT_F8E5M2, PLAIT_F16, PLAIT_BF16, PLAIT_F32, PLAIT_F64};

TEST(the_tree_pairs_neighbours_first, .ranks = {7}, .needs = ONE_HOST) {
  /* 2^24 + 1 rounds back to 2^24, so the ones survive only where they meet each other first. */
  const double inputs[] = {0x1p24, 1, 1, 1, 1, 1, -0x1p24};
  CHECK_EQUAL(reduced(PLAIT_F32, PLAIT_SUM, float_bits(PLAIT_F32, inputs[me.rank])), float_bits(PLAIT_F32, 4));
}

TEST(bool_reductions_give_only_0_or_1, .ranks = {2}) {
  const uint8_t inputs[2][3] = {{128, 0, 0}, {128, 2, 0}};
  const plait_op ops[] = {PLAIT_SUM, PLAIT_MAX, PLAIT_BOR, PLAIT_MIN, PLAIT_PROD, PLAIT_BAND, PLAIT_BXOR};
  const uint8_t results[][3] = {{1, 1, 0}, {1, 1, 0}, {1, 1, 0}, {1, 0, 0}, {1, 0, 0}, {1, 0, 0}, {0, 1, 0}};
  for (int i = 0; i < 3 * COUNT_OF(ops); i++)
    CHECK_EQUAL(reduced(PLAIT_BOOL, ops[i / 3], inputs[me.rank][i % 3]), results[i / 3][i % 3]);
}

TEST(integer_sums_wrap_and_averages_round_toward_zero, .ranks = {2}) {
  CHECK_EQUAL((int16_t)reduced(PLAIT_I16, PLAIT_SUM, me.rank ? 1 : 300), 301);
  CHECK_EQUAL((int16_t)reduced(PLAIT_I16, PLAIT_SUM, me.rank ? 2 : (uint16_t)-7), -5);
  CHECK_EQUAL(reduced(PLAIT_I64, PLAIT_SUM, me.rank ? 1 : INT64_MAX), INT64_MIN);
  CHECK_EQUAL((int32_t)reduced(PLAIT_I32, PLAIT_AVG, me.rank ? 2 : (uint32_t)-7), -2);
  CHECK_EQUAL(reduced(PLAIT_I8, PLAIT_AVG, 100), (uint8_t)((200 - 256) / 2));
  CHECK_EQUAL(reduced(PLAIT_U8, PLAIT_AVG, 200), (400 - 256) / 2);
}

TEST(an_average_of_narrow_floats_does_not_overflow_on_the_way, .ranks = {4}) {
  const uint64_t float16_60000 = 0x7b53;
  const uint64_t e4m3_448 = 0x7e;
  CHECK_EQUAL(reduced(PLAIT_F16, PLAIT_AVG, float16_60000), float16_60000);
  CHECK_EQUAL(reduced(PLAIT_F8E4M3, PLAIT_AVG, e4m3_448), e4m3_448);
  CHECK_EQUAL(reduced(PLAIT_F16, PLAIT_SUM, float16_60000), float_bits(PLAIT_F16, INFINITY));
  CHECK_EQUAL(reduced(PLAIT_F8E4M3, PLAIT_SUM, e4m3_448) & 0x7f, 0x7f);
}

TEST(bfloat16_keeps_small_terms_beside_a_large_one, .ranks = {5}) {
  enum { BITS_OF_1 = 0x3f80, BITS_OF_256 = 0x4380, BITS_OF_260 = 0x4382 };
  for (int large = 0; large < me.size; large++)
    CHECK_EQUAL(reduced(PLAIT_BF16, PLAIT_SUM, me.rank == large ? BITS_OF_256 : BITS_OF_1), BITS_OF_260);
}

TEST(a_premultiplied_sum_scales_each_input, .ranks = {2}) {
  for (int i = 0; i < COUNT_OF(real_floats); i++) {
    plait_dtype dtype = real_floats[i];
    CHECK_EQUAL(reduced(dtype, plait_op_premul(0.25), float_bits(dtype, me.rank ? 6 : 2)), float_bits(dtype, 2));
    CHECK_EQUAL(reduced(dtype, plait_op_premul(-2), float_bits(dtype, 1)), float_bits(dtype, -4));
    CHECK_EQUAL(reduced(dtype, plait_op_premul(0), float_bits(dtype, 1)), 0);
  }
  CHECK_EQUAL(reduced(PLAIT_F32, plait_op_premul(0.25), float_bits(PLAIT_F32, 0x1p127)),
              float_bits(PLAIT_F32, 0x1p126));
}

TEST(minimum_and_maximum_propagate_nan_and_order_zeros, .ranks = {3}) {
  for (int i = 0; i < COUNT_OF(real_floats) * me.size; i++) {
    plait_dtype dtype = real_floats[i / me.size];
    bool odd_one = me.rank == i % me.size;
    CHECK_EQUAL(reduced(dtype, PLAIT_MIN, float_bits(dtype, odd_one ? -0.0 : 0.0)), float_bits(dtype, -0.0));
    CHECK_EQUAL(reduced(dtype, PLAIT_MAX, float_bits(dtype, odd_one ? 0.0 : -0.0)), 0);
    for (plait_op op = PLAIT_MIN; op <= PLAIT_MAX; op++) {
      uint64_t result = reduced(dtype, op, float_bits(dtype, odd_one ? NAN : 1));
      unify_nans(dtype, &result, 1);
      CHECK_EQUAL(result, float_bits(dtype, NAN));
    }
  }
}

#ifdef __x86_64__
TEST(the_callers_flush_to_zero_mode_is_ignored_and_kept, .ranks = {2}) {
  const unsigned flushing = 0x8040;
  for (size_t count = 4; count < MIB; count *= 100) {
    call made = plain_call(me.world, ALLREDUCE, count);
    made.values.wild = true;
    prepare(&made);
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | flushing);
    CHECK_OK(issue(&made, NULL));
    CHECK_EQUAL(reduced(PLAIT_F32, PLAIT_SUM, 1), 2);
    CHECK_EQUAL(_mm_getcsr() & flushing, flushing);
    _mm_setcsr(mode);
    verify(&made);
  }
}
#endif

TEST(types_and_reductions_describe_themselves, .ranks = {1}, .unjoined = true) {
  for (plait_dtype dtype = 0; dtype <= PLAIT_C128; dtype++) {
    CHECK_EQUAL(plait_dtype_size(dtype), element_bytes(dtype));
    for (plait_op op = 0; op <= PLAIT_BXOR; op++)
      CHECK_EQUAL(plait_op_supports(op, dtype), is_defined(&(recipe){.dtype = dtype, .op = op}));
    CHECK_EQUAL(plait_op_supports(plait_op_premul(2), dtype), is_defined(&(recipe){.dtype = dtype, .factor = 2}));
  }
  CHECK(strcmp(plait_dtype_name(PLAIT_BF16), "bfloat16") == 0);
  CHECK(strcmp(plait_op_name(PLAIT_BXOR), "bxor") == 0);
  CHECK(strcmp(plait_op_name(plait_op_premul(0.5)), "premul") == 0);
  CHECK(strcmp(plait_status_name(PLAIT_ERROR_TIMEOUT), "timeout") == 0);
  CHECK(!plait_dtype_name(99) && !plait_dtype_size(99) && !plait_op_name(99) && !plait_op_supports(99, PLAIT_F32));
}
