#ifdef REIDSDK_X86

#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <type_traits>

#include "cpu/resize_kernels.h"

#define REIDSDK_KERNEL __attribute__((target("avx2")))

namespace reidsdk::resizing {
namespace {

using Levels = __m256i;
constexpr int kLanes = 16;

REIDSDK_KERNEL Levels load(const std::uint16_t* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
}

REIDSDK_KERNEL void store(void* to, Levels v) { _mm256_storeu_si256(static_cast<__m256i*>(to), v); }

REIDSDK_KERNEL Levels load_groups(const std::uint8_t* const* lines, std::int64_t at) {
  return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(lines[8] + at),
                             reinterpret_cast<const __m128i*>(lines[0] + at));
}

REIDSDK_KERNEL void store_groups(std::uint16_t* to, std::int64_t apart, Levels v) {
  _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(to + apart), reinterpret_cast<__m128i*>(to), v);
}

REIDSDK_KERNEL Levels zip_low(Levels a, Levels b) { return _mm256_unpacklo_epi16(a, b); }

REIDSDK_KERNEL Levels zip_high(Levels a, Levels b) { return _mm256_unpackhi_epi16(a, b); }

REIDSDK_KERNEL Levels first_bytes(Levels pairs) { return _mm256_slli_epi16(pairs, 8); }

REIDSDK_KERNEL Levels second_bytes(Levels pairs) {
  return _mm256_and_si256(pairs, _mm256_set1_epi16(-256));
}

REIDSDK_KERNEL Levels broadcast(const std::uint32_t* weight) {
  return _mm256_set1_epi32(static_cast<int>(*weight));
}

REIDSDK_KERNEL Levels add_term(Levels sum, Levels levels, Levels weight) {
  return _mm256_add_epi16(sum, _mm256_mulhi_epu16(levels, weight));
}

REIDSDK_KERNEL void store_bytes(std::uint8_t* to, Levels left, Levels right) {
  const Levels half = _mm256_set1_epi16(128);
  const Levels bytes = _mm256_packus_epi16(_mm256_srli_epi16(_mm256_add_epi16(left, half), 8),
                                           _mm256_srli_epi16(_mm256_add_epi16(right, half), 8));
  store(to, _mm256_permute4x64_epi64(bytes, 0xD8));
}

#include "cpu/resize_strips.h"

}  // namespace

void resize_avx2(const Image& image, const Axis& rows, const Axis& columns, std::uint8_t* crop) {
  resize_in_strips(image, rows, columns, crop);
}

}  // namespace reidsdk::resizing

#endif
