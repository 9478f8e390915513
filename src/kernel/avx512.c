/* The kernels for AVX-512 (F, BW, DQ and VL): what the vector template needs from this instruction set. */
#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR_BYTES 64
#include "kernel/vector/lanes.h"

INLINE vector load_low(const char *from, size_t bytes) {
  return (vector)(bytes == 32 ? _mm512_zextsi256_si512(_mm256_loadu_si256((const void *)from))
                              : _mm512_zextsi128_si512(_mm_loadu_si128((const void *)from)));
}

INLINE void store_low(char *to, vector value, size_t bytes) {
  if (bytes == 32)
    _mm256_storeu_si256((void *)to, _mm512_castsi512_si256((__m512i)value));
  else
    _mm_storeu_si128((void *)to, _mm512_castsi512_si128((__m512i)value));
}

INLINE void stream(char *to, vector value) { _mm512_stream_si512((void *)to, (__m512i)value); }
INLINE void fence_streams(void) { _mm_sfence(); }

INLINE void widen_f16(vector packed, vector *wide) {
  wide[0] = (vector)_mm512_cvtph_ps(_mm512_castsi512_si256((__m512i)packed));
  wide[1] = (vector)_mm512_cvtph_ps(_mm512_extracti64x4_epi64((__m512i)packed, 1));
}

INLINE vector narrow_f16(const vector *wide) {
  __m256i low = _mm512_cvtps_ph((__m512)wide[0], _MM_FROUND_TO_NEAREST_INT);
  __m256i high = _mm512_cvtps_ph((__m512)wide[1], _MM_FROUND_TO_NEAREST_INT);
  return (vector)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

#include "kernel/vector/kernels.h"

const kernel_set kernel_set_avx512 = {"avx512", copy, {KERNELS(LIST_KERNEL)}};
#endif
