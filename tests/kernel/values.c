/* Every kernel set gives the values that arithmetic and the contract call for. */
#include "support.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { CODES = 1 << 16, MOST_RANKS = 5000 };

static const kernel_set *set;

static void reduce(plait_dtype dtype, plait_op op, unsigned flags, const void *rows, int ranks, size_t count,
                   void *out) {
  static const void *sources[MOST_RANKS];
  size_t width = flags & KERNEL_TAKES_PARTIALS ? dtype_partial_bytes(dtype) : dtype_bytes[dtype];
  for (int rank = 0; rank < ranks; rank++)
    sources[rank] = (const char *)rows + rank * count * width;
  set->reduce[dtype][op_kind(op)](&(kernel_task){sources, &out, ranks, 1, count, flags, ranks, op});
}

/* Each rank holds one row of inputs, and a row is as long as result. */
static void expect(plait_dtype dtype, plait_op op, const void *inputs, size_t input_bytes, const void *result,
                   size_t bytes) {
  char out[64];
  reduce(dtype, op, 0, inputs, (int)(input_bytes / bytes), bytes / dtype_bytes[dtype], out);
  if (!same_values(dtype, out, result, bytes / dtype_bytes[dtype]))
    assert_memory_equal(out, result, bytes);
}

#define BRACED(...)                                                                                                    \
  { __VA_ARGS__ }
#define ARRAY(type, items) ((__typeof__(type)[])BRACED items), sizeof((__typeof__(type)[])BRACED items)
#define EXPECT(dtype, type, op, inputs, result) expect(dtype, op, ARRAY(type, inputs), ARRAY(type, result))

#define TEST(name) static void name(__attribute__((unused)) void **state)

TEST(kernels_exist_exactly_for_supported_reductions) {
  for (plait_dtype dtype = 0; dtype < (plait_dtype)DTYPE_COUNT; dtype++)
    for (unsigned kind = 0; kind < OP_KIND_COUNT; kind++)
      assert_int_equal(set->reduce[dtype][kind] != NULL,
                       plait_op_supports(kind == OP_PREMUL ? plait_op_premul(2) : kind, dtype));
}

TEST(any_byte_is_true_and_results_are_0_or_1) {
#define TRUTH_TABLE (2, 0, 0, 128, 4, 255, 0, 0)
  EXPECT(PLAIT_BOOL, uint8_t, PLAIT_SUM, TRUTH_TABLE, (1, 1, 0, 1));
  EXPECT(PLAIT_BOOL, uint8_t, PLAIT_MAX, TRUTH_TABLE, (1, 1, 0, 1));
  EXPECT(PLAIT_BOOL, uint8_t, PLAIT_BOR, TRUTH_TABLE, (1, 1, 0, 1));
  EXPECT(PLAIT_BOOL, uint8_t, PLAIT_PROD, TRUTH_TABLE, (1, 0, 0, 0));
  EXPECT(PLAIT_BOOL, uint8_t, PLAIT_MIN, TRUTH_TABLE, (1, 0, 0, 0));
  EXPECT(PLAIT_BOOL, uint8_t, PLAIT_BAND, TRUTH_TABLE, (1, 0, 0, 0));
  EXPECT(PLAIT_BOOL, uint8_t, PLAIT_BXOR, TRUTH_TABLE, (0, 1, 0, 1));
  EXPECT(PLAIT_BOOL, uint8_t, PLAIT_SUM, (7, 0), (1, 0));
}

#define EXPECT_INTEGERS(bits)                                                                                          \
  EXPECT(PLAIT_I##bits, int##bits##_t, PLAIT_SUM, (INT##bits##_MAX, -7, 1, 2), (INT##bits##_MIN, -5));                 \
  EXPECT(PLAIT_U##bits, uint##bits##_t, PLAIT_SUM, (UINT##bits##_MAX, 3), (2));                                        \
  EXPECT(PLAIT_I##bits, int##bits##_t, PLAIT_PROD, (INT##bits##_MAX, -7, 2, 3), (-2, -21));                            \
  EXPECT(PLAIT_U##bits, uint##bits##_t, PLAIT_PROD, (UINT##bits##_MAX, UINT##bits##_MAX, 5), (5));                     \
  EXPECT(PLAIT_I##bits, int##bits##_t, PLAIT_MIN, (1, -1, 5), (-1));                                                   \
  EXPECT(PLAIT_I##bits, int##bits##_t, PLAIT_MAX, (1, -1, 5), (5));                                                    \
  EXPECT(PLAIT_U##bits, uint##bits##_t, PLAIT_MIN, (5, UINT##bits##_MAX, 1), (1));                                     \
  EXPECT(PLAIT_U##bits, uint##bits##_t, PLAIT_MAX, (5, UINT##bits##_MAX, 1), (UINT##bits##_MAX));                      \
  EXPECT(PLAIT_I##bits, int##bits##_t, PLAIT_AVG, (-7, 7, INT##bits##_MAX, 0, 0, 1), (-3, 3, INT##bits##_MIN / 2));    \
  EXPECT(PLAIT_U##bits, uint##bits##_t, PLAIT_AVG, (UINT##bits##_MAX - 3, 1, 1), (UINT##bits##_MAX / 3 - 1));          \
  EXPECT(PLAIT_I##bits, int##bits##_t, PLAIT_BAND, (-4, 10), (8));                                                     \
  EXPECT(PLAIT_I##bits, int##bits##_t, PLAIT_BOR, (-4, 10), (-2));                                                     \
  EXPECT(PLAIT_I##bits, int##bits##_t, PLAIT_BXOR, (-4, 10), (-10))

TEST(integers_wrap_and_averages_round_toward_zero) {
  EXPECT_INTEGERS(8);
  EXPECT_INTEGERS(16);
  EXPECT_INTEGERS(32);
  EXPECT_INTEGERS(64);
  EXPECT(PLAIT_I16, int16_t, PLAIT_SUM, (300, -7, 1, 2), (301, -5));
}

TEST(an_integer_average_takes_more_ranks_than_the_type_holds) {
  int8_t inputs[258] = {100}, average = 1;
  reduce(PLAIT_I8, PLAIT_AVG, 0, inputs, LENGTH(inputs), 1, &average);
  assert_int_equal(average, 0);
}

#define EXPECT_EXTREMES(dtype, type)                                                                                   \
  EXPECT(dtype, type, PLAIT_MIN, (0, -0.0, NAN, 1, -2, -0.0, 0, 1, NAN, 3), (-0.0, -0.0, NAN, NAN, -2));               \
  EXPECT(dtype, type, PLAIT_MAX, (0, -0.0, NAN, 1, -2, -0.0, 0, 1, NAN, 3), (0, 0, NAN, NAN, 3));                      \
  EXPECT(dtype, type, PLAIT_MIN, (INFINITY, -INFINITY, NAN), (NAN));                                                   \
  EXPECT(dtype, type, PLAIT_MAX, (-0.0, -INFINITY, -0.0), (-0.0))

TEST(extremes_keep_nan_and_order_the_zeros) {
  EXPECT_EXTREMES(PLAIT_F32, float);
  EXPECT_EXTREMES(PLAIT_F64, double);
}

TEST(an_average_is_a_true_division) {
  /* Five times the rounded third is another number, in both types. */
  EXPECT(PLAIT_F32, float, PLAIT_AVG, (2, 2, 1), (5.0F / 3));
  EXPECT(PLAIT_F64, double, PLAIT_AVG, (2, 2, 1), (5.0 / 3));
  EXPECT(PLAIT_F32, float, PLAIT_AVG, (0x1p-149F, 0x2p-149F), (0x2p-149F));
  EXPECT(PLAIT_C64, float, PLAIT_AVG, (1, 2, 2, -7), (1.5F, -2.5F));
  EXPECT(PLAIT_C128, double, PLAIT_AVG, (1, 2, 2, -7), (1.5, -2.5));
}

TEST(complex_products_follow_the_plain_formula) {
  EXPECT(PLAIT_C64, float, PLAIT_PROD, (1, 2, 3, 4), (-5, 10));
  EXPECT(PLAIT_C128, double, PLAIT_PROD, (1, 2, 3, 4, 0, 1), (-10, -5));
  EXPECT(PLAIT_C64, float, PLAIT_PROD, (INFINITY, 0, 1, 0), (INFINITY, NAN));
}

TEST(no_product_is_fused_with_a_sum) {
  /* The squares are inexact, and a fused difference of them would show their rounding error. */
  const float single = 1 + 0x1p-13F;
  const double twice = 1 + 0x1p-30;
  EXPECT(PLAIT_F32, float, plait_op_premul(single), (single, -single), (0));
  EXPECT(PLAIT_F64, double, plait_op_premul(twice), (twice, -twice), (0));
  EXPECT(PLAIT_C64, float, PLAIT_PROD, (single, single, single, single), (0, 2 + 0x1p-11F));
  EXPECT(PLAIT_C128, double, PLAIT_PROD, (twice, twice, twice, twice), (0, 2 + 0x1p-28));
}

TEST(a_quarter_of_2_and_6_is_2_in_each_float_type) {
  plait_op quarter = plait_op_premul(0.25);
  EXPECT(PLAIT_F8E4M3, uint8_t, quarter, (0x40, 0x4c), (0x40));
  EXPECT(PLAIT_F8E5M2, uint8_t, quarter, (0x40, 0x46), (0x40));
  EXPECT(PLAIT_F16, uint16_t, quarter, (0x4000, 0x4600), (0x4000));
  EXPECT(PLAIT_BF16, uint16_t, quarter, (0x4000, 0x40c0), (0x4000));
  EXPECT(PLAIT_F32, float, quarter, (2, 6), (2));
  EXPECT(PLAIT_F64, double, quarter, (2, 6), (2));
  EXPECT(PLAIT_C64, float, quarter, (2, -4, 6, 0), (2, -1));
  EXPECT(PLAIT_C128, double, quarter, (2, -4, 6, 0), (2, -1));
}

TEST(small_floats_are_accumulated_in_float32) {
  enum { F16_60000 = 0x7b53, BF16_1 = 0x3f80, BF16_256 = 0x4380, BF16_260 = 0x4382, E4M3_448 = 0x7e };
  EXPECT(PLAIT_F16, uint16_t, PLAIT_AVG, (F16_60000, F16_60000, F16_60000, F16_60000), (F16_60000));
  EXPECT(PLAIT_F8E4M3, uint8_t, PLAIT_AVG, (E4M3_448, E4M3_448, E4M3_448), (E4M3_448));
  for (int holder = 0; holder < 5; holder++) {
    uint16_t inputs[] = {BF16_1, BF16_1, BF16_1, BF16_1, BF16_1};
    inputs[holder] = BF16_256;
    expect(PLAIT_BF16, PLAIT_SUM, inputs, sizeof inputs, ARRAY(uint16_t, (BF16_260)));
  }
}

TEST(sources_are_added_level_by_level) {
  enum { COUNT = 67 };
  static float rows[MOST_RANKS][COUNT];
  for (int ranks = 1; ranks <= MOST_RANKS; ranks += ranks < 70 ? 1 : 986) {
    float sums[COUNT];
    fill_random(PLAIT_F32, rows, (size_t)ranks * COUNT, 0);
    reduce(PLAIT_F32, PLAIT_SUM, 0, rows, ranks, COUNT, sums);
    for (int left = ranks; left > 1; left = (left + 1) / 2)
      for (int rank = 0; rank < left; rank += 2)
        for (int i = 0; i < COUNT; i++)
          rows[rank / 2][i] = rank + 1 < left ? rows[rank][i] + rows[rank + 1][i] : rows[rank][i];
    assert_memory_equal(sums, rows[0], sizeof sums);
  }
}

TEST(subtrees_reduced_apart_give_the_same_bits) {
  enum { RANKS = 11, COUNT = 75, ROW_BYTES = 16 * COUNT };
  static char inputs[RANKS * ROW_BYTES], quarters[3 * ROW_BYTES], halves[2 * ROW_BYTES], whole[ROW_BYTES],
      joined[ROW_BYTES];
  for (plait_dtype dtype = 0; dtype < (plait_dtype)DTYPE_COUNT; dtype++)
    for (unsigned kind = 0; kind < OP_KIND_COUNT; kind++) {
      if (!set->reduce[dtype][kind])
        continue;
      plait_op op = kind == OP_PREMUL ? plait_op_premul(0.3) : kind;
      size_t row = (size_t)COUNT * dtype_bytes[dtype], partial_row = COUNT * dtype_partial_bytes(dtype);
      fill_random(dtype, inputs, (size_t)RANKS * COUNT, 1);
      reduce(dtype, op, 0, inputs, RANKS, COUNT, whole);
      for (size_t i = 0; i < 3; i++)
        reduce(dtype, op, KERNEL_GIVES_PARTIALS, inputs + 4 * i * row, i < 2 ? 4 : 3, COUNT,
               quarters + i * partial_row);
      for (size_t i = 0; i < 2; i++)
        reduce(dtype, op, KERNEL_TAKES_PARTIALS | KERNEL_GIVES_PARTIALS, quarters + 2 * i * partial_row, i < 1 ? 2 : 1,
               COUNT, halves + i * partial_row);
      set->reduce[dtype][kind](&(kernel_task){(const void *[]){halves, halves + partial_row}, (void *[]){joined}, 2, 1,
                                              COUNT, KERNEL_TAKES_PARTIALS, RANKS, op});
      assert_true(same_values(dtype, whole, joined, COUNT));
    }
}

typedef struct small_float {
  plait_dtype dtype;
  int mantissa_bits, bias;
  uint32_t sign, largest; /* codes */
  bool has_infinity;
} small_float;

static const small_float small_floats[] = {
    {PLAIT_F8E4M3, 3, 7, 0x80, 0x7e, false},
    {PLAIT_F8E5M2, 2, 15, 0x80, 0x7b, true},
    {PLAIT_F16, 10, 15, 0x8000, 0x7bff, true},
    {PLAIT_BF16, 7, 127, 0x8000, 0x7f7f, true},
};

/* What a code would be worth if no code were set aside for infinity and NaN. */
static double unbounded_value(const small_float *format, uint32_t code) {
  uint32_t one = 1U << format->mantissa_bits, exponent = (code & ~format->sign) / one;
  double significand = (double)(code % one) / one + (exponent > 0);
  return ldexp(code & format->sign ? -significand : significand, (exponent > 0 ? (int)exponent : 1) - format->bias);
}

static float value_of(const small_float *format, uint32_t code) {
  uint32_t magnitude = code & ~format->sign;
  if (magnitude <= format->largest)
    return (float)unbounded_value(format, code);
  return magnitude == format->largest + 1 && format->has_infinity ? (code & format->sign ? -INFINITY : INFINITY) : NAN;
}

static void put_code(const small_float *format, void *codes, size_t index, uint32_t code) {
  memcpy((char *)codes + index * dtype_bytes[format->dtype], &code, dtype_bytes[format->dtype]);
}

TEST(every_small_float_widens_to_its_value_and_back) {
  static uint16_t codes[CODES], returned[CODES];
  static float values[CODES], widened[CODES];
  for (const small_float *format = small_floats; format < small_floats + LENGTH(small_floats); format++) {
    size_t count = (size_t)2 * format->sign;
    for (uint32_t code = 0; code < count; code++) {
      put_code(format, codes, code, code);
      values[code] = value_of(format, code);
    }
    reduce(format->dtype, PLAIT_SUM, KERNEL_GIVES_PARTIALS, codes, 1, count, widened);
    assert_true(same_values(PLAIT_F32, widened, values, count));
    reduce(format->dtype, PLAIT_SUM, 0, codes, 1, count, returned);
    assert_true(same_values(format->dtype, returned, codes, count));
  }
}

TEST(small_floats_round_to_nearest_even_at_every_boundary) {
  static float values[3 * CODES];
  static uint16_t codes[3 * CODES], rounded[3 * CODES];
  for (const small_float *format = small_floats; format < small_floats + LENGTH(small_floats); format++) {
    size_t count = 0;
#define ROUNDS(value, code) (values[count] = (value), put_code(format, codes, count++, code))
    for (uint32_t sign = 0; sign <= format->sign; sign += format->sign) {
      float outward = sign ? -INFINITY : INFINITY;
      for (uint32_t code = sign; code <= sign + format->largest; code++) {
        float middle = (float)((unbounded_value(format, code) + unbounded_value(format, code + 1)) / 2);
        ROUNDS(nextafterf(middle, 0), code);
        ROUNDS(middle, code + code % 2);
        ROUNDS(nextafterf(middle, outward), code + 1);
      }
      ROUNDS(nextafterf(0, outward), sign);
      ROUNDS(nextafterf(outward, 0), sign + format->largest + 1);
      ROUNDS(outward, sign + format->largest + 1);
    }
    static const uint32_t nans[] = {0x7f800001, 0x7fc00000, 0x7fffffff, 0xffffffff};
    for (size_t i = 0; i < LENGTH(nans); i++) {
      memcpy(&values[count], &nans[i], sizeof(float));
      put_code(format, codes, count++, format->sign - 1);
    }
    reduce(format->dtype, PLAIT_SUM, KERNEL_TAKES_PARTIALS, values, 1, count, rounded);
    assert_true(same_values(format->dtype, rounded, codes, count));
  }
}

TEST(a_copy_reaches_every_destination) {
  char first[] = "......", second[] = "......";
  set->copy(&(kernel_task){(const void *[]){"plaited"}, (void *[]){first, second + 1}, 1, 2, 5, 0, 0, 0});
  assert_string_equal(first, "plait.");
  assert_string_equal(second, ".plait");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(kernels_exist_exactly_for_supported_reductions),
      cmocka_unit_test(any_byte_is_true_and_results_are_0_or_1),
      cmocka_unit_test(integers_wrap_and_averages_round_toward_zero),
      cmocka_unit_test(an_integer_average_takes_more_ranks_than_the_type_holds),
      cmocka_unit_test(extremes_keep_nan_and_order_the_zeros),
      cmocka_unit_test(an_average_is_a_true_division),
      cmocka_unit_test(complex_products_follow_the_plain_formula),
      cmocka_unit_test(no_product_is_fused_with_a_sum),
      cmocka_unit_test(a_quarter_of_2_and_6_is_2_in_each_float_type),
      cmocka_unit_test(small_floats_are_accumulated_in_float32),
      cmocka_unit_test(sources_are_added_level_by_level),
      cmocka_unit_test(subtrees_reduced_apart_give_the_same_bits),
      cmocka_unit_test(every_small_float_widens_to_its_value_and_back),
      cmocka_unit_test(small_floats_round_to_nearest_even_at_every_boundary),
      cmocka_unit_test(a_copy_reaches_every_destination),
  };
  int failures = 0;
  for (int index = 0; (set = kernel_set_at(index)); index++) {
    print_message("kernel set %s\n", set->name);
    failures += cmocka_run_group_tests_name(set->name, tests, NULL, NULL);
  }
  return failures != 0;
}
