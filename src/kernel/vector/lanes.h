/* Vectors of VECTOR_BYTES, which the including instruction set defines, and the ways to move them. */
#ifndef PLAIT_KERNEL_VECTOR_LANES_H
#define PLAIT_KERNEL_VECTOR_LANES_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))

/* A loop over a few vectors, unrolled so that they stay in registers. */
#define each_vector(i, count) _Pragma("GCC unroll 4") for (int i = 0; (i) < (count); (i)++)

#define LANES(type, name) typedef type name##_lanes __attribute__((vector_size(VECTOR_BYTES)))
LANES(int8_t, i8);
LANES(uint8_t, u8);
LANES(int16_t, i16);
LANES(uint16_t, u16);
LANES(int32_t, i32);
LANES(uint32_t, u32);
LANES(int64_t, i64);
LANES(uint64_t, u64);
LANES(float, f32);
LANES(double, f64);

/* Bits of any type. */
typedef u32_lanes vector;

/* What each instruction set defines. */
INLINE void stream(char *to, vector value); /* past the cache; to is aligned */
INLINE void fence_streams(void);
INLINE void widen_f16(vector packed, vector *wide); /* into two vectors, in order */
INLINE vector narrow_f16(const vector *wide);
#if VECTOR_BYTES > 16
INLINE vector load_low(const char *from, size_t bytes); /* a power of two from 16, and less than a vector */
INLINE void store_low(char *to, vector value, size_t bytes);
#endif

/* F(lane, lanes) for each lane of 32 or of 64 bits. */
#define TWO_LANES(F, first, lanes) F((first), lanes), F((first) + 1, lanes)
#define FOUR_LANES(F, first, lanes) TWO_LANES(F, first, lanes), TWO_LANES(F, (first) + 2, lanes)
#define EIGHT_LANES(F, first, lanes) FOUR_LANES(F, first, lanes), FOUR_LANES(F, (first) + 4, lanes)
#if VECTOR_BYTES == 16
#define EACH_LANE_32(F) FOUR_LANES(F, 0, 4)
#define EACH_LANE_64(F) TWO_LANES(F, 0, 2)
#elif VECTOR_BYTES == 32
#define EACH_LANE_32(F) EIGHT_LANES(F, 0, 8)
#define EACH_LANE_64(F) FOUR_LANES(F, 0, 4)
#else
#define EACH_LANE_32(F) EIGHT_LANES(F, 0, 16), EIGHT_LANES(F, 8, 16)
#define EACH_LANE_64(F) EIGHT_LANES(F, 0, 8)
#endif

/* Each lane of the result is lane SOURCE(lane, lanes) of a followed by b. */
#ifdef __clang__
#define SHUFFLE(bits, a, b, SOURCE) __builtin_shufflevector(a, b, EACH_LANE_##bits(SOURCE))
#else
#define SHUFFLE(bits, a, b, SOURCE) __builtin_shuffle(a, b, (u##bits##_lanes){EACH_LANE_##bits(SOURCE)})
#endif

/* mask is the result of a comparison. */
#define SELECT(mask, yes, no) (((vector)(mask) & (vector)(yes)) | (~(vector)(mask) & (vector)(no)))

/* Memory of any alignment and type. */
#define LOOSE(type, name) typedef type name __attribute__((aligned(1), may_alias))
LOOSE(vector, loose_vector);
LOOSE(uint64_t, loose_u64);
LOOSE(uint32_t, loose_u32);
LOOSE(uint16_t, loose_u16);

INLINE vector load(const char *from) { return *(const loose_vector *)from; }
INLINE void store(char *to, vector value) { *(loose_vector *)to = value; }

/* A piece is a power of two of bytes, at most a vector. Unlike a masked access, it stays out of the next cache line,
 * which a peer may be writing, and a load can take it straight from an earlier store. The other lanes are zero. */
INLINE vector load_piece(const char *from, size_t bytes) {
  if (bytes == VECTOR_BYTES)
    return load(from);
#if VECTOR_BYTES > 16
  if (bytes >= 16)
    return load_low(from, bytes);
#endif
  if (bytes == 8)
    return (vector)(u64_lanes){*(const loose_u64 *)from};
  return (vector){bytes == 4 ? *(const loose_u32 *)from : bytes == 2 ? *(const loose_u16 *)from : (uint8_t)*from};
}

INLINE void store_piece(char *to, vector value, size_t bytes) {
  if (bytes == VECTOR_BYTES)
    store(to, value);
#if VECTOR_BYTES > 16
  else if (bytes >= 16)
    store_low(to, value, bytes);
#endif
  else if (bytes == 8)
    *(loose_u64 *)to = ((u64_lanes)value)[0];
  else if (bytes == 4)
    *(loose_u32 *)to = value[0];
  else if (bytes == 2)
    *(loose_u16 *)to = (uint16_t)value[0];
  else
    *to = (char)value[0];
}

#endif
