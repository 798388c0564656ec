// The one resizer: antialiased bilinear, within one grey level of Pillow's, and the same bytes on
// every processor. Files, boxes and training all go through it.
#pragma once

#include <cstdint>
#include <span>

namespace reidsdk {

inline constexpr int kMaxImageSide = 65536;
inline constexpr int kMaxCropSide = 4096;

// A caller's 8-bit picture, which the core reads in place and never keeps. Channel c (red, green,
// blue) of pixel (x, y) is red[y * row_stride + x * pixel_stride + c * channel_stride], so strides
// also describe BGR, four-channel, planar, grey and flipped pictures.
struct Image {
  const std::uint8_t* red = nullptr;
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t row_stride = 0;
  std::int64_t pixel_stride = 3;
  std::int64_t channel_stride = 1;

  // Three bytes a pixel, with `row_stride` bytes from one row to the next.
  static Image rgb(const std::uint8_t* data, int height, int width, std::int64_t row_stride) {
    return {data, height, width, row_stride, 3, 1};
  }
  static Image bgr(const std::uint8_t* data, int height, int width, std::int64_t row_stride) {
    return {data ? data + 2 : nullptr, height, width, row_stride, 3, -1};
  }
};

// Edges in pixels, right and bottom exclusive. Each is rounded to the nearest pixel and clipped.
struct Box {
  double left, top, right, bottom;
};

// Writes all of `image` to `crop` as height x width x 3 RGB bytes.
void resize(const Image& image, int height, int width, std::span<std::uint8_t> crop);

// Writes one height x width x 3 RGB crop a box to `crops`, and 1 or 0 to `valid`. A box that is not
// finite or holds no pixel of the frame is invalid, and its crop is black. With `threads` 0, every
// processor may be used.
void crop_and_resize(const Image& frame, std::span<const Box> boxes, int height, int width,
                     std::span<std::uint8_t> crops, std::span<std::uint8_t> valid, int threads = 0);

}  // namespace reidsdk
