#ifdef REIDSDK_X86

#include <immintrin.h>

#include <algorithm>
#include <memory>

#include "cpu/resize_kernels.h"

#define REIDSDK_KERNEL __attribute__((target("avx2")))

namespace reidsdk::resizing {
namespace {

using Levels = __m256i;
constexpr int kLanes = 16;

REIDSDK_KERNEL Levels load(const std::uint16_t* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
}

// A compiler repeats a plain load for each use, and these often straddle two cache lines.
REIDSDK_KERNEL Levels load(const std::uint8_t* from) {
  return _mm256_lddqu_si256(reinterpret_cast<const __m256i*>(from));
}

REIDSDK_KERNEL void store(void* to, Levels v) { _mm256_storeu_si256(static_cast<__m256i*>(to), v); }

REIDSDK_KERNEL Levels load_groups(const std::uint16_t* from, std::int64_t apart) {
  return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(from + apart),
                             reinterpret_cast<const __m128i*>(from));
}

REIDSDK_KERNEL void store_groups(std::uint8_t* to, std::int64_t apart, Levels v) {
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

REIDSDK_KERNEL Levels half() { return _mm256_set1_epi16(128); }

REIDSDK_KERNEL Levels whole_parts(Levels first, Levels second) {
  return _mm256_or_si256(_mm256_srli_epi16(first, 8), second_bytes(second));
}

#include "cpu/resize_strips.h"

}  // namespace

void resize_avx2(const Image& image, const Axis& rows, const Axis& columns, std::uint8_t* crop) {
  resize_in_strips(image, rows, columns, crop);
}

}  // namespace reidsdk::resizing

#endif
