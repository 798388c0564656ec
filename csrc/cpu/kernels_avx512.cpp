#ifdef REIDSDK_X86
#include <immintrin.h>

#include "cpu/kernels.h"

#ifdef __clang__
#pragma clang attribute push(                                                  \
    __attribute__((target("avx2,fma,avx512vl,avx512bw,avx512dq,avx512vnni"))), \
    apply_to = function)
#else
#pragma GCC target("avx2,fma,avx512vl,avx512bw,avx512dq,avx512vnni")
#endif

namespace reidsdk::cpu {
namespace {

#include "cpu/floats_avx.h"

using Wide = __m512;
constexpr int kWide = 16;
constexpr int kDenseRows = 6;
// GCC 12 warns of its own undefined values in the unmasked forms of some intrinsics.
constexpr __mmask16 kAll = 0xFFFF;

inline Wide load_wide(const float* from) { return _mm512_loadu_ps(from); }
inline void store(float* to, Wide x) { _mm512_storeu_ps(to, x); }
inline Wide splat_wide(float x) { return _mm512_set1_ps(x); }
inline Wide add(Wide a, Wide b) { return _mm512_add_ps(a, b); }
inline Wide sub(Wide a, Wide b) { return _mm512_sub_ps(a, b); }
inline Wide mul(Wide a, Wide b) { return _mm512_mul_ps(a, b); }
inline Wide fma(Wide a, Wide b, Wide c) { return _mm512_fmadd_ps(a, b, c); }
inline Wide min(Wide a, Wide b) { return _mm512_maskz_min_ps(kAll, a, b); }
inline Wide max(Wide a, Wide b) { return _mm512_maskz_max_ps(kAll, a, b); }
inline unsigned at_most(Wide a, Wide b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
inline Wide only(unsigned bits, Wide x) {
  return _mm512_mask_mov_ps(splat_wide(INFINITY), static_cast<__mmask16>(bits), x);
}

inline Wide load_each(const float* const* from, int64_t column) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(load(from[0] + column)), load(from[4] + column),
                            1);
}
inline Wide load_repeated(const float* from) {
  return _mm512_maskz_broadcast_f32x8(kAll, load(from));
}

// Adds the upper four lanes of each F8 to the lower four: a's two F8s, then b's.
inline Wide fold(Wide a, Wide b) {
  return add(_mm512_maskz_shuffle_f32x4(kAll, a, b, 0x88),
             _mm512_maskz_shuffle_f32x4(kAll, a, b, 0xDD));
}

inline void sum_each(const Wide (&x)[4], float* to) {
  const Wide ac = fold(x[0], x[2]), bd = fold(x[1], x[3]);
  const Wide pairs =
      add(_mm512_maskz_unpacklo_ps(kAll, ac, bd), _mm512_maskz_unpackhi_ps(kAll, ac, bd));
  const Wide sums = add(pairs, _mm512_maskz_permute_ps(kAll, pairs, 0x4E));
  const __m512i order = _mm512_set_epi32(0, 0, 0, 0, 0, 0, 0, 0, 13, 12, 5, 4, 9, 8, 1, 0);
  _mm512_mask_storeu_ps(to, 0xFF, _mm512_maskz_permutexvar_ps(kAll, order, sums));
}

constexpr int kTile = 12;

using Codes = __m512i;
using Partial = __m512i;  // one 32-bit sum a row

inline Codes load_codes(const std::uint8_t* from) { return _mm512_load_si512(from); }

inline Codes nibbles(Codes packed, bool high) {
  return _mm512_and_si512(high ? _mm512_srli_epi16(packed, 4) : packed, _mm512_set1_epi8(15));
}
inline Codes look_up(const std::uint8_t* table, Codes places) {
  const __m128i sixteen = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
  return _mm512_shuffle_epi8(_mm512_maskz_broadcast_i32x4(kAll, sixteen), places);
}

inline Partial start(const std::int8_t* offset) {
  return _mm512_set1_epi32(word(offset + offsetof(ChunkOffset, whole)));
}

// With the intrinsic, GCC copies each sum out of its register and back at every step.
inline void multiply_add(Partial& sums, Codes rows, const std::int8_t* query) {
  asm("vpdpbusd %[query]%{1to16%}, %[rows], %[sums]"
      : [sums] "+v"(sums)
      : [rows] "v"(rows), [query] "m"(*reinterpret_cast<const std::int8_t (*)[kGroup]>(query)));
}

inline void widen(Partial sums, Wide* to) { to[0] = _mm512_maskz_cvtepi32_ps(kAll, sums); }

#include "cpu/kernels_source.h"

}  // namespace

const Kernels kAvx512Kernels = kKernels;

}  // namespace reidsdk::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
