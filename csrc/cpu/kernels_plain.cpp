#include <array>

#include "cpu/kernels.h"

namespace reidsdk::cpu {
namespace {

using F8 = std::array<float, kLanes>;

template <class Lane>
inline F8 each(Lane lane) {
  F8 x;
  for (int l = 0; l < kLanes; ++l) x[l] = lane(l);
  return x;
}

inline F8 load(const float* from) {
  return each([&](int l) { return from[l]; });
}
inline void store(float* to, F8 x) { std::copy(x.begin(), x.end(), to); }
inline F8 splat(float x) {
  return each([&](int) { return x; });
}
inline F8 add(F8 a, F8 b) {
  return each([&](int l) { return a[l] + b[l]; });
}
inline F8 sub(F8 a, F8 b) {
  return each([&](int l) { return a[l] - b[l]; });
}
inline F8 mul(F8 a, F8 b) {
  return each([&](int l) { return a[l] * b[l]; });
}
inline F8 min(F8 a, F8 b) {
  return each([&](int l) { return std::min(a[l], b[l]); });
}
inline F8 max(F8 a, F8 b) {
  return each([&](int l) { return std::max(a[l], b[l]); });
}
inline F8 fma(F8 a, F8 b, F8 c) {
  return each([&](int l) { return std::fma(a[l], b[l], c[l]); });
}
inline unsigned at_most(F8 a, F8 b) {
  unsigned bits = 0;
  for (int l = 0; l < kLanes; ++l) bits |= static_cast<unsigned>(a[l] <= b[l]) << l;
  return bits;
}
inline F8 only(unsigned bits, F8 x) {
  return each([&](int l) { return bits >> l & 1 ? x[l] : INFINITY; });
}
inline void sum4(F8 a, F8 b, F8 c, F8 d, float* to) {
  for (const F8& x : {a, b, c, d}) {
    *to++ = ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
  }
}

#include "cpu/wide_as_f8.h"

constexpr int kTile = 1;

using Codes = std::array<std::uint8_t, kGroup * kPanel>;
using Partial = std::array<int32_t, kPanel>;

inline Codes load_codes(const std::uint8_t* from) {
  Codes codes;
  std::memcpy(codes.data(), from, codes.size());
  return codes;
}
inline Codes nibbles(Codes packed, bool high) {
  for (std::uint8_t& byte : packed) byte = high ? byte >> 4 : byte & 15;
  return packed;
}
inline Codes look_up(const std::uint8_t* table, Codes places) {
  for (std::uint8_t& place : places) place = table[place];
  return places;
}

// The same start as AVX-512's, so that every machine tests it.
inline Partial start(const std::int8_t* offset) {
  ChunkOffset value;
  std::memcpy(&value, offset, sizeof value);
  Partial sums;
  sums.fill(value.whole);
  return sums;
}

inline void multiply_add(Partial& sums, const Codes& rows, const std::int8_t* query) {
  for (int row = 0; row < kPanel; ++row) {
    for (int i = 0; i < kGroup; ++i) sums[row] += rows[row * kGroup + i] * query[i];
  }
}

inline void widen(const Partial& sums, Wide* to) {
  to[0] = each([&](int l) { return static_cast<float>(sums[l]); });
  to[1] = each([&](int l) { return static_cast<float>(sums[l + kLanes]); });
}

#include "cpu/kernels_source.h"

}  // namespace

const Kernels kPlainKernels = kKernels;

}  // namespace reidsdk::cpu
