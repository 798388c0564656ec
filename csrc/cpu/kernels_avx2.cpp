#ifdef REIDSDK_X86
#include <immintrin.h>

#include "cpu/kernels.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

namespace reidsdk::cpu {
namespace {

#include "cpu/floats_avx.h"
#include "cpu/wide_as_f8.h"

constexpr int kTile = 6;

struct Codes {
  __m256i low, high;
};
using Partial = Codes;  // two 16-bit sums a row

inline Codes load_codes(const std::uint8_t* from) {
  const auto* halves = reinterpret_cast<const __m256i*>(from);
  return {_mm256_load_si256(halves), _mm256_load_si256(halves + 1)};
}

inline Codes nibbles(Codes packed, bool high) {
  if (high) packed = {_mm256_srli_epi16(packed.low, 4), _mm256_srli_epi16(packed.high, 4)};
  const __m256i mask = _mm256_set1_epi8(15);
  return {_mm256_and_si256(packed.low, mask), _mm256_and_si256(packed.high, mask)};
}
inline Codes look_up(const std::uint8_t* table, Codes places) {
  const __m256i twice =
      _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
  return {_mm256_shuffle_epi8(twice, places.low), _mm256_shuffle_epi8(twice, places.high)};
}

inline Partial start(const std::int8_t* offset) {
  const __m256i halves = _mm256_set1_epi32(word(offset + offsetof(ChunkOffset, halves)));
  return {halves, halves};
}

// A tile fills all 16 registers, and with intrinsics compilers reorder it until it spills.
inline void multiply_add(Partial& sums, Codes rows, const std::int8_t* query) {
  __m256i group, product;
  asm("vpbroadcastd %[query], %[group]\n\t"
      "vpmaddubsw %[group], %[row_low], %[product]\n\t"
      "vpmaddubsw %[group], %[row_high], %[group]\n\t"
      "vpaddw %[product], %[low], %[low]\n\t"
      "vpaddw %[group], %[high], %[high]"
      : [low] "+x"(sums.low), [high] "+x"(sums.high), [group] "=&x"(group), [product] "=&x"(product)
      : [row_low] "x"(rows.low), [row_high] "x"(rows.high),
        [query] "m"(*reinterpret_cast<const std::int8_t (*)[kGroup]>(query)));
}

inline void widen(Partial sums, Wide* to) {
  to[0] = _mm256_cvtepi32_ps(_mm256_madd_epi16(sums.low, _mm256_set1_epi16(1)));
  to[1] = _mm256_cvtepi32_ps(_mm256_madd_epi16(sums.high, _mm256_set1_epi16(1)));
}

#include "cpu/kernels_source.h"

}  // namespace

const Kernels kAvx2Kernels = kKernels;

}  // namespace reidsdk::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
