/* How vectors of each element type become vectors that can be computed on, and the way back. */
#ifndef PLAIT_KERNEL_VECTOR_FORMATS_H
#define PLAIT_KERNEL_VECTOR_FORMATS_H

#include "kernel/vector/lanes.h"

#define F32_SIGN 0x80000000U
enum { F32_MANTISSA_BITS = 23, F32_BIAS = 127, F32_INFINITY = 0x7f800000, F32_QUIET_NAN = 0x7fc00000 };

INLINE void widen_native(vector packed, vector *wide) { wide[0] = packed; }
INLINE vector narrow_native(const vector *wide) { return wide[0]; }

INLINE void widen_truths(vector packed, vector *wide) { wide[0] = (vector)((u8_lanes)((u8_lanes)packed != 0) & 1); }

/* bfloat16 and fp8 are dealt: of n wide vectors, element i goes to vector i % n, which takes no shuffle. */

INLINE void widen_bf16(vector packed, vector *wide) {
  wide[0] = packed << 16;
  wide[1] = packed & 0xffff0000;
}

/* narrow_bf16 would carry a NaN's payload into its sign. A NaN that was computed from bfloat16 alone has none in the
 * half that is dropped; any other value goes through here first. */
INLINE vector without_payload(vector value) {
  return SELECT((i32_lanes)(value & ~F32_SIGN) > F32_INFINITY, (vector){0} + F32_QUIET_NAN, value);
}

INLINE vector power_of_two(int exponent) {
  return (vector){0} + ((uint32_t)(F32_BIAS + exponent) << F32_MANTISSA_BITS);
}

/* overflow is the first code that is not finite: infinity if the type has it, or else NaN. */
INLINE void widen_fp8(vector packed, vector *wide, int mantissa_bits, int bias, int overflow) {
  each_vector (i, 4) {
    i32_lanes magnitude = (i32_lanes)(packed >> 8 * i & 0x7f);
    vector shifted = (vector)magnitude << (F32_MANTISSA_BITS - mantissa_bits);
    vector normal = (shifted + power_of_two(-bias)) | ((vector)(magnitude >= overflow) & F32_INFINITY);
    f32_lanes subnormal =
        __builtin_convertvector(magnitude, f32_lanes) * (f32_lanes)power_of_two(1 - bias - mantissa_bits);
    wide[i] = SELECT(magnitude < 1 << mantissa_bits, subnormal, normal) | (packed << (24 - 8 * i) & F32_SIGN);
  }
}

INLINE vector narrow_fp8(const vector *wide, int mantissa_bits, int bias, int overflow) {
  int dropped = F32_MANTISSA_BITS - mantissa_bits;
  /* The last bit of this float is worth the type's least subnormal, so adding it rounds to a multiple of that. */
  vector rounder = power_of_two(dropped + 1 - bias);
  vector packed = {0};
  each_vector (i, 4) {
    vector magnitude = wide[i] & ~F32_SIGN;
    vector subnormal = (vector)((f32_lanes)magnitude + (f32_lanes)rounder) - rounder;
    vector normal =
        (magnitude - power_of_two(-bias) + ((1U << (dropped - 1)) - 1) + (magnitude >> dropped & 1)) >> dropped;
    vector code = SELECT((i32_lanes)magnitude < (i32_lanes)power_of_two(1 - bias), subnormal, normal);
    code = SELECT((i32_lanes)code < overflow, code, (i32_lanes){0} + overflow);
    code |= ((vector)((i32_lanes)magnitude > F32_INFINITY) & 0x7f) | (wide[i] >> 24 & 0x80);
    packed |= code << 8 * i;
  }
  return packed;
}

OUTLINE void widen_e4m3(vector packed, vector *wide) { widen_fp8(packed, wide, 3, 7, 0x7f); }
OUTLINE vector narrow_e4m3(const vector *wide) { return narrow_fp8(wide, 3, 7, 0x7f); }
OUTLINE void widen_e5m2(vector packed, vector *wide) { widen_fp8(packed, wide, 2, 15, 0x7c); }
OUTLINE vector narrow_e5m2(const vector *wide) { return narrow_fp8(wide, 2, 15, 0x7c); }

#define EVEN_LANE(lane, lanes) (2 * (lane))
#define ODD_LANE(lane, lanes) (2 * (lane) + 1)
#define ZIP_LOW(lane, lanes) ((lane) / 2 + (lane) % 2 * (lanes))
#define ZIP_HIGH(lane, lanes) (ZIP_LOW(lane, lanes) + (lanes) / 2)

INLINE void unzip(vector a, vector b, vector *even, vector *odd) {
  *even = SHUFFLE(32, a, b, EVEN_LANE);
  *odd = SHUFFLE(32, a, b, ODD_LANE);
}

INLINE void zip(vector even, vector odd, vector *a, vector *b) {
  *a = SHUFFLE(32, even, odd, ZIP_LOW);
  *b = SHUFFLE(32, even, odd, ZIP_HIGH);
}

/* Partial results lie in memory in order. These turn count (2 or 4) vectors of them into dealt ones and back. */
INLINE void deal(vector *wide, int count) {
  vector even, odd;
  unzip(wide[0], wide[1], &wide[0], &wide[1]);
  if (count == 4) {
    unzip(wide[2], wide[3], &even, &odd);
    unzip(wide[0], even, &wide[0], &wide[2]);
    unzip(wide[1], odd, &wide[1], &wide[3]);
  }
}

INLINE void collect(vector *wide, int count) {
  vector even, odd;
  if (count == 4) {
    zip(wide[0], wide[2], &wide[0], &even);
    zip(wide[1], wide[3], &wide[1], &odd);
    zip(even, odd, &wide[2], &wide[3]);
  }
  zip(wide[0], wide[1], &wide[0], &wide[1]);
}

#endif
