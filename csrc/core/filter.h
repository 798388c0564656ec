// The resizer's arithmetic, shared by the CPU and CUDA so that both give the same bytes.
//
// An output pixel is the mean of the source pixels under a triangle whose half-width is the larger
// of one source and one output pixel. Weights are 16-bit fractions and levels are 8.8 fixed point:
//
//   column(x) = blend(Taps(rows), y -> to_level(source[y][x]))      down first
//   output    = to_byte(blend(Taps(columns), x -> column(x)))       then across
//
// Over n <= 32 taps a pass truncates each product, as a 16-bit vector multiply does, and errs by
// under n/256 of a grey level from that and n/512 from the weights: under 0.4 for both passes.
// Pillow's rounding between its passes moves it by at most 0.5, so the bytes differ by at most 1.
// Longer filters sum whole products and round once.
#pragma once

#include <cstdint>

#include "reidsdk/resize.h"

#ifdef __CUDACC__
#define REIDSDK_FILTER __host__ __device__ inline
#else
#define REIDSDK_FILTER inline
#endif

namespace reidsdk::filter {

// The whole pixels of a box. An invalid box has none.
struct Window {
  int left = 0, top = 0, width = 0, height = 0;
};

REIDSDK_FILTER int nearest_edge(double edge, int side) {
  return edge <= 0 ? 0 : edge >= side ? side : static_cast<int>(edge + 0.5);
}

REIDSDK_FILTER Window clip(const Box& box, int frame_height, int frame_width) {
  // x - x is 0 for a finite x, and NaN otherwise.
  const double zero = (box.left - box.left) + (box.top - box.top) + (box.right - box.right) +
                      (box.bottom - box.bottom);
  if (zero != 0) return {};
  const int left = nearest_edge(box.left, frame_width);
  const int top = nearest_edge(box.top, frame_height);
  const int width = nearest_edge(box.right, frame_width) - left;
  const int height = nearest_edge(box.bottom, frame_height) - top;
  return width > 0 && height > 0 ? Window{left, top, width, height} : Window{};
}

// Whether resizing a side of `in` pixels to `out` needs at most 32 taps.
REIDSDK_FILTER bool is_short(int in, int out) { return in <= 16 * out; }

// How many source pixels make each output pixel.
REIDSDK_FILTER int tap_count(int in, int out) {
  const int most = in == out ? 1 : in < out ? 2 : (2 * in + out - 1) / out;
  return most < in ? most : in;
}

// The source pixels first .. first + count - 1 that make output pixel `index`, and their weights,
// of which some may be 0. Within kMaxImageSide and kMaxCropSide nothing here overflows.
class Taps {
 public:
  int first, count;
  bool truncates;

  REIDSDK_FILTER Taps(int in, int out, int index) : Taps(in, out, index, tap_count(in, out)) {}

  // Lengths are in units of 1 / (2 * out) source pixels, which makes them all whole numbers.
  REIDSDK_FILTER Taps(int in, int out, int index, int taps)
      : count(taps),
        truncates(is_short(in, out)),
        step_(2 * out),
        reach_(2 * (in > out ? in : out)) {
    const int centre = (2 * index + 1) * in, start = centre - reach_ + out;
    first = start > 0 ? start / step_ : 0;
    if (first > in - count) first = in - count;
    offset_ = first * step_ + out - centre;
    std::uint64_t total = 0;
    for (int k = 0; k < count; ++k) total += height(offset_ + k * step_);
    scale_ = (std::uint64_t{65535} << kShift) / total;
  }

  // The next tap's weight. Rounding the running sum makes the weights add up to exactly 65535.
  REIDSDK_FILTER std::uint32_t next() {
    const auto before = static_cast<std::uint32_t>(sum_ >> kShift);
    sum_ += height(offset_) * scale_;
    offset_ += step_;
    return static_cast<std::uint32_t>(sum_ >> kShift) - before;
  }

 private:
  static constexpr int kShift = 46;

  REIDSDK_FILTER std::uint32_t height(int offset) const {
    const int above = reach_ - (offset < 0 ? -offset : offset);
    return static_cast<std::uint32_t>(above > 0 ? above : 0);
  }

  int step_, reach_, offset_;
  std::uint64_t scale_, sum_ = std::uint64_t{1} << (kShift - 1);
};

REIDSDK_FILTER std::uint32_t to_level(std::uint8_t byte) { return std::uint32_t{byte} << 8; }

REIDSDK_FILTER std::uint8_t to_byte(std::uint32_t level) {
  return static_cast<std::uint8_t>((level + 128) >> 8);
}

// A blend is finish(the sum of term(level, weight) over its taps).
REIDSDK_FILTER std::uint32_t term(std::uint32_t level, std::uint32_t weight, bool truncates) {
  return level * weight & (truncates ? 0xFFFF0000u : 0xFFFFFFFFu);
}

REIDSDK_FILTER std::uint32_t finish(std::uint32_t sum) { return (sum + 0x8000) >> 16; }

// Throws InputError unless `frame` and the crop's size are within the limits.
void check_sizes(const Image& frame, int height, int width);

}  // namespace reidsdk::filter
