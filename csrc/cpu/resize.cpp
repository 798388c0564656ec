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
      taps(filter::tap_count(in, out)),
      truncates(filter::is_short(in, out)),
      first(out),
      weights(std::size_t(out) * taps) {
  with_taps(taps, [in, out, firsts = first.data(), all = weights.data()](auto count) {
    for (int i = 0; i < out; ++i) {
      filter::Taps own(in, out, i, count);
      firsts[i] = own.first;
      for (int k = 0; k < count; ++k) all[i * count + k] = own.next() * 0x10001;
    }
  });
}

RowBytes::RowBytes(const Image& image) {
  const std::int64_t across = (image.width - 1) * image.pixel_stride;
  const std::int64_t within = 2 * image.channel_stride;
  lowest = std::min<std::int64_t>(across, 0) + std::min<std::int64_t>(within, 0);
  length = std::abs(across) + std::abs(within) + 1;
}

namespace {

void resize_plain(const Image& image, const Axis& rows, const Axis& columns, std::uint8_t* crop) {
  const RowBytes bytes(image);
  std::vector<std::uint32_t> sums(bytes.length);
  const bool truncates = rows.truncates;
  for (int y = 0; y < rows.size; ++y) {
    std::fill(sums.begin(), sums.end(), 0);
    for (int k = 0; k < rows.taps; ++k) {
      const std::uint8_t* line = image.red + (rows.first[y] + k) * image.row_stride + bytes.lowest;
      const auto weight = static_cast<std::uint16_t>(rows.weights[y * rows.taps + k]);
      for (std::uint32_t& sum : sums) {
        sum += filter::term(filter::to_level(*line++), weight, truncates);
      }
    }
    for (std::uint32_t& sum : sums) sum = filter::finish(sum);
    const std::uint32_t* weight = columns.weights.data();
    for (const int first : columns.first) {
      const std::uint32_t* red = sums.data() - bytes.lowest + first * image.pixel_stride;
      std::uint32_t colour[3] = {};
      for (int k = 0; k < columns.taps; ++k, ++weight) {
        for (int c = 0; c < 3; ++c) {
          const std::uint32_t level = red[k * image.pixel_stride + c * image.channel_stride];
          colour[c] += filter::term(level, *weight >> 16, columns.truncates);
        }
      }
      for (const std::uint32_t sum : colour) *crop++ = filter::to_byte(filter::finish(sum));
    }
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
  const RowBytes bytes(image);
  if (bytes.length > 8 * image.width) {  // planar, or with wide gaps: most of a row is not its own
    std::vector<std::uint8_t> packed(image.height * image.width * 3);
    pack(image, packed.data());
    const Image dense = Image::rgb(packed.data(), in_height, in_width, 3 * in_width);
    return resize_with(kernel, dense, height, width, crop);
  }
  const Axis rows(in_height, height), columns(in_width, width);
  const bool fits =
      rows.truncates && columns.truncates && bytes.length >= 32 && height >= 16 && 3 * width >= 16;
  (fits ? kernel : resize_plain)(image, rows, columns, crop);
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
