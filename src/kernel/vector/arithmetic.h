/* The lane-by-lane operations of the reductions. */
#ifndef PLAIT_KERNEL_VECTOR_ARITHMETIC_H
#define PLAIT_KERNEL_VECTOR_ARITHMETIC_H

#include "kernel/vector/lanes.h"

/* Defines function(a, b), which sees its arguments as lanes of type. */
#define DEFINE_OPERATION(function, type, expression)                                                                   \
  INLINE vector function(vector left, vector right) {                                                                  \
    type##_lanes a = (type##_lanes)left, b = (type##_lanes)right;                                                      \
    return (vector)(expression);                                                                                       \
  }

DEFINE_OPERATION(and_bits, u32, (a) & (b))
DEFINE_OPERATION(or_bits, u32, (a) | (b))
DEFINE_OPERATION(xor_bits, u32, (a) ^ (b))

/* No instruction divides vectors of integers. Up to 32 bits, a quotient of doubles truncates to the same integer. */
#define DEFINE_ORDER_AND_DIVISION(type, quotient)                                                                      \
  DEFINE_OPERATION(lesser_##type, type, SELECT(a < b, a, b))                                                           \
  DEFINE_OPERATION(greater_##type, type, SELECT(a > b, a, b))                                                          \
  OUTLINE vector divide_##type(vector sum, int ranks) {                                                                \
    union {                                                                                                            \
      vector whole;                                                                                                    \
      __typeof__((type##_lanes){0}[0]) lanes[sizeof(vector) / sizeof((type##_lanes){0}[0])];                           \
    } value = {sum};                                                                                                   \
    for (size_t i = 0; i < sizeof value.lanes / sizeof value.lanes[0]; i++)                                            \
      value.lanes[i] = (__typeof__(value.lanes[0]))(value.lanes[i] / (quotient)ranks);                                 \
    return value.whole;                                                                                                \
  }

#define DEFINE_INTEGER_OPERATIONS(bits, signed_quotient, unsigned_quotient)                                            \
  DEFINE_OPERATION(add_u##bits, u##bits, a + b)                                                                        \
  DEFINE_OPERATION(multiply_u##bits, u##bits, (a) * (b))                                                               \
  DEFINE_ORDER_AND_DIVISION(i##bits, signed_quotient)                                                                  \
  DEFINE_ORDER_AND_DIVISION(u##bits, unsigned_quotient)

DEFINE_INTEGER_OPERATIONS(8, double, double)
DEFINE_INTEGER_OPERATIONS(16, double, double)
DEFINE_INTEGER_OPERATIONS(32, double, double)
DEFINE_INTEGER_OPERATIONS(64, int64_t, uint64_t)

#define REAL_PART(lane, lanes) ((lane) & ~1)
#define IMAGINARY_PART(lane, lanes) ((lane) | 1)
#define OTHER_PART(lane, lanes) ((lane) ^ 1)
#define REAL_OF_FIRST(lane, lanes) ((lane) + (lane) % 2 * (lanes))
#define LANE_VALUE(lane, lanes) rounded

/* Where neither of two floats is less, lesser ors their bits: that keeps a NaN, and picks -0 over +0. */
#define DEFINE_FLOAT_OPERATIONS(bits, scalar, complex)                                                                 \
  DEFINE_OPERATION(add_f##bits, f##bits, a + b)                                                                        \
  DEFINE_OPERATION(multiply_f##bits, f##bits, (a) * (b))                                                               \
  DEFINE_OPERATION(lesser_f##bits, f##bits, (left & ~(vector)(b < a)) | (right & ~(vector)(a < b)))                    \
  DEFINE_OPERATION(greater_f##bits, f##bits, -(f##bits##_lanes)lesser_f##bits((vector)(-a), (vector)(-b)))             \
  INLINE vector multiply_##complex(vector left, vector right) {                                                        \
    f##bits##_lanes a = (f##bits##_lanes)left, b = (f##bits##_lanes)right;                                             \
    f##bits##_lanes by_real = SHUFFLE(bits, a, a, REAL_PART) * b;                                                      \
    f##bits##_lanes by_imaginary = SHUFFLE(bits, a, a, IMAGINARY_PART) * SHUFFLE(bits, b, b, OTHER_PART);              \
    return (vector)SHUFFLE(bits, by_real - by_imaginary, by_real + by_imaginary, REAL_OF_FIRST);                       \
  }                                                                                                                    \
  INLINE vector divide_f##bits(vector sum, int ranks) { return (vector)((f##bits##_lanes)sum / (scalar)ranks); }       \
  INLINE vector repeat_f##bits(double value) {                                                                         \
    scalar rounded = (scalar)value;                                                                                    \
    return (vector)(f##bits##_lanes){EACH_LANE_##bits(LANE_VALUE)};                                                    \
  }

DEFINE_FLOAT_OPERATIONS(32, float, c64)
DEFINE_FLOAT_OPERATIONS(64, double, c128)

#endif
