#include "reidsdk/resize.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "core/filter.h"
#include "cpu/resize_kernels.h"
#include "cpu/threads.h"
#include "reidsdk/errors.h"
#include "reidsdk/simd.h"

namespace reidsdk {
namespace resizing {

Axis::Axis(int in, int out)
    : size(out),
      taps(in == out ? 1 : std::min(in, (2 * std::max(in, out) + out - 1) / out)),
      truncates(filter::is_short(in, out)),
      first(out),
      weights(std::size_t(out) * taps) {
  for (int i = 0; i < out; ++i) {
    filter::Taps own(in, out, i);
    first[i] = std::min(own.first, in - taps);
    std::uint32_t* weight = &weights[std::size_t(i) * taps + (own.first - first[i])];
    for (int k = 0; k < own.count; ++k) weight[k] = own.next() * 0x10001;
  }
}

RowBytes::RowBytes(const Image& image) {
  const std::int64_t across = (image.width - 1) * image.pixel_stride;
  const std::int64_t within = 2 * image.channel_stride;
  lowest = std::min<std::int64_t>(across, 0) + std::min<std::int64_t>(within, 0);
  length = std::abs(across) + std::abs(within) + 1;
}

namespace {

void resize_plain(const Image& image, const Axis& rows, const Axis& columns, std::uint8_t* crop) {
  const std::size_t length = 3 * columns.size;
  std::vector<std::uint16_t> ring(rows.taps * length);
  std::vector<std::uint32_t> sums(length);
  for (int y = 0, read = 0; y < rows.size; ++y) {
    for (; read < rows.first[y] + rows.taps; ++read) {
      std::uint16_t* out = &ring[read % rows.taps * length];
      const std::uint32_t* weight = columns.weights.data();
      for (const int first : columns.first) {
        const std::uint8_t* red = image.red + read * image.row_stride + first * image.pixel_stride;
        std::uint32_t sum[3] = {};
        for (int k = 0; k < columns.taps; ++k, ++weight) {
          for (int c = 0; c < 3; ++c) {
            const std::uint8_t byte = red[k * image.pixel_stride + c * image.channel_stride];
            sum[c] += filter::term(filter::to_level(byte), *weight >> 16, columns.truncates);
          }
        }
        for (int c = 0; c < 3; ++c) *out++ = static_cast<std::uint16_t>(filter::finish(sum[c]));
      }
    }
    std::fill(sums.begin(), sums.end(), 0);
    for (int k = 0; k < rows.taps; ++k) {
      const std::uint16_t* line = &ring[(rows.first[y] + k) % rows.taps * length];
      const std::uint32_t weight = rows.weights[std::size_t(y) * rows.taps + k] >> 16;
      for (std::size_t i = 0; i < length; ++i) {
        sums[i] += filter::term(line[i], weight, rows.truncates);
      }
    }
    for (const std::uint32_t sum : sums) *crop++ = filter::to_byte(filter::finish(sum));
  }
}

Kernel vector_kernel() {
  if (simd_level() == Simd::kPlain) return resize_plain;
#if defined(REIDSDK_X86)
  return resize_avx2;
#elif defined(REIDSDK_ARM)
  return resize_neon;
#else
  return resize_plain;
#endif
}

// Writes `image` as packed RGB.
void pack(const Image image, std::uint8_t* out) {
  for (std::int64_t y = 0; y < image.height; ++y, out += 3 * image.width) {
    const std::uint8_t* red = image.red + y * image.row_stride;
    if (image.pixel_stride == 3 && image.channel_stride == 1) {
      std::copy_n(red, 3 * image.width, out);
      continue;
    }
    for (std::int64_t x = 0; x < image.width; ++x) {
      for (int c = 0; c < 3; ++c) {
        out[3 * x + c] = red[x * image.pixel_stride + c * image.channel_stride];
      }
    }
  }
}

void resize_with(Kernel kernel, const Image& image, int height, int width, std::uint8_t* crop) {
  if (image.height == height && image.width == width) return pack(image, crop);
  const int in_height = static_cast<int>(image.height), in_width = static_cast<int>(image.width);
  const Axis rows(in_height, height), columns(in_width, width);
  if (!rows.truncates || !columns.truncates || 3 * in_width < 16 || 3 * width < 32) {
    return resize_plain(image, rows, columns, crop);
  }
  const RowBytes bytes(image);
  if (bytes.length >= 16 && bytes.length <= 8 * image.width) {
    return kernel(image, rows, columns, crop);
  }
  std::vector<std::uint8_t> packed(image.height * image.width * 3);  // planar, or with wide gaps
  pack(image, packed.data());
  kernel(Image::rgb(packed.data(), in_height, in_width, 3 * in_width), rows, columns, crop);
}

void check_side(const char* what, std::int64_t height, std::int64_t width, int limit) {
  if (std::min(height, width) >= 1 && std::max(height, width) <= limit) return;
  throw InputError(std::string(what) + " is " + std::to_string(width) + " wide and " +
                   std::to_string(height) + " high; each side must be 1 to " +
                   std::to_string(limit) + " pixels");
}

void check_room(const char* what, std::size_t has, std::size_t needs) {
  if (has == needs) return;
  throw InputError(std::string(what) + " holds " + std::to_string(has) + " bytes; it must hold " +
                   std::to_string(needs));
}

}  // namespace
}  // namespace resizing

void filter::check_sizes(const Image& frame, int height, int width) {
  resizing::check_side("the picture", frame.height, frame.width, kMaxImageSide);
  resizing::check_side("the crop", height, width, kMaxCropSide);
  if (!frame.red) throw InputError("the picture's pixels are a null pointer");
}

void resize(const Image& image, int height, int width, std::span<std::uint8_t> crop) {
  filter::check_sizes(image, height, width);
  resizing::check_room("`crop`", crop.size(), std::size_t{3} * height * width);
  resizing::resize_with(resizing::vector_kernel(), image, height, width, crop.data());
}

void crop_and_resize(const Image& frame, std::span<const Box> boxes, int height, int width,
                     std::span<std::uint8_t> crops, std::span<std::uint8_t> valid, int threads) {
  filter::check_sizes(frame, height, width);
  const std::size_t crop_bytes = std::size_t{3} * height * width;
  resizing::check_room("`crops`", crops.size(), boxes.size() * crop_bytes);
  resizing::check_room("`valid`", valid.size(), boxes.size());
  const resizing::Kernel kernel = resizing::vector_kernel();

  std::vector<filter::Window> windows;
  windows.reserve(boxes.size());
  double pixels = 0;
  for (const Box& box : boxes) {
    windows.push_back(filter::clip(box, int(frame.height), int(frame.width)));
    pixels += double(windows.back().height) * windows.back().width + height * width;
  }
  constexpr double kNanosecondsAPixel = 0.4;
  const int team = threads_worth(pixels * kNanosecondsAPixel, resolve_threads(threads));
  parallel_for(std::ssize(windows), team, [&](std::int64_t i) {
    const filter::Window& window = windows[i];
    std::uint8_t* crop = &crops[i * crop_bytes];
    valid[i] = window.width > 0;
    if (!valid[i]) return std::fill(crop, crop + crop_bytes, 0);
    Image part = frame;
    part.red += window.top * frame.row_stride + window.left * frame.pixel_stride;
    part.height = window.height;
    part.width = window.width;
    resizing::resize_with(kernel, part, height, width, crop);
  });
}

}  // namespace reidsdk
