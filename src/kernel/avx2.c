/* The kernels for AVX2 with F16C: what the vector template needs from this instruction set. */
#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR_BYTES 32
#include "kernel/vector/lanes.h"

INLINE vector load_low(const char *from, size_t bytes) {
  (void)bytes;
  return (vector)_mm256_zextsi128_si256(_mm_loadu_si128((const void *)from));
}

INLINE void store_low(char *to, vector value, size_t bytes) {
  (void)bytes;
  _mm_storeu_si128((void *)to, _mm256_castsi256_si128((__m256i)value));
}

INLINE void stream(char *to, vector value) { _mm256_stream_si256((void *)to, (__m256i)value); }
INLINE void fence_streams(void) { _mm_sfence(); }

INLINE void widen_f16(vector packed, vector *wide) {
  wide[0] = (vector)_mm256_cvtph_ps(_mm256_castsi256_si128((__m256i)packed));
  wide[1] = (vector)_mm256_cvtph_ps(_mm256_extracti128_si256((__m256i)packed, 1));
}

INLINE vector narrow_f16(const vector *wide) {
  return (vector)_mm256_set_m128i(_mm256_cvtps_ph((__m256)wide[1], _MM_FROUND_TO_NEAREST_INT),
                                  _mm256_cvtps_ph((__m256)wide[0], _MM_FROUND_TO_NEAREST_INT));
}

#include "kernel/vector/kernels.h"

const kernel_set kernel_set_avx2 = {"avx2", copy, {KERNELS(LIST_KERNEL)}};
#endif
