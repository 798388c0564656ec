// What the resizer's kernels share. core/filter.h defines the bytes that they must give.
#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "reidsdk/resize.h"

namespace reidsdk::resizing {

// The taps of every output pixel along one side.
struct Axis {
  Axis(int in, int out);

  int size;
  int taps;
  bool truncates;
  std::vector<int> first;              // size
  std::vector<std::uint32_t> weights;  // size x taps; both halves of a word hold the weight
};

// The bytes of one row of a picture lie in [red + lowest, red + lowest + length).
struct RowBytes {
  explicit RowBytes(const Image& image);

  std::int64_t lowest, length;
};

// Calls body(n), where n is `taps` as a constant if it is a common count, so that loops unroll.
template <int kTried = 2, class Body>
void with_taps(int taps, const Body& body) {
  if constexpr (kTried > 8) {
    body(taps);
  } else if (taps == kTried) {
    body(std::integral_constant<int, kTried>{});
  } else {
    with_taps<kTried + 1>(taps, body);
  }
}

// A vector kernel needs short filters, source rows of at least 32 bytes, and a crop of at least 16
// rows of 16 bytes.
using Kernel = void (*)(const Image& image, const Axis& rows, const Axis& columns,
                        std::uint8_t* crop);

void resize_avx2(const Image& image, const Axis& rows, const Axis& columns, std::uint8_t* crop);
void resize_neon(const Image& image, const Axis& rows, const Axis& columns, std::uint8_t* crop);

}  // namespace reidsdk::resizing
