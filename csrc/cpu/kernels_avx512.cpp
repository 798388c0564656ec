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

constexpr int kTile = 12;

using Codes = __m512i;
using Partial = __m512i;  // one 32-bit sum a row

inline Codes load_codes(const std::uint8_t* from) { return _mm512_load_si512(from); }

inline Partial start(const std::int8_t* offset) {
  return _mm512_set1_epi32(word(offset + offsetof(ChunkOffset, whole)));
}

// With the intrinsic, GCC copies each sum out of its register and back at every step.
inline void multiply_add(Partial& sums, Codes rows, const std::int8_t* query) {
  asm("vpdpbusd %[query]%{1to16%}, %[rows], %[sums]"
      : [sums] "+v"(sums)
      : [rows] "v"(rows), [query] "m"(*reinterpret_cast<const std::int8_t (*)[kGroup]>(query)));
}

inline void widen(Partial sums, F8& low, F8& high) {
  low = _mm256_cvtepi32_ps(_mm512_extracti32x8_epi32(sums, 0));
  high = _mm256_cvtepi32_ps(_mm512_extracti32x8_epi32(sums, 1));
}

#include "cpu/kernels_source.h"

}  // namespace

const Kernels kAvx512Kernels = kKernels;

}  // namespace reidsdk::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
