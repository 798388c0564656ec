// Crop and resize, by the arithmetic of core/filter.h.
#pragma once

#include "cuda/kernels/warp.cuh"

namespace reidsdk::cuda {

// A thread an output pixel. Its neighbours read nearly the same source pixels, from the cache.
__global__ void __launch_bounds__(kThreads) crop_windows(const __grid_constant__ Crop job) {
  const unsigned pixels = job.height * job.width, at = thread_in_grid();
  if (at / pixels >= static_cast<unsigned>(job.count)) return;
  const filter::Window window = job.windows[at / pixels];
  const Image& frame = job.frame;
  std::uint32_t sums[3] = {};
  if (window.width > 0) {
    const filter::Taps down(window.height, job.height, at % pixels / job.width);
    filter::Taps across(window.width, job.width, at % job.width);
    const std::uint8_t* corner = frame.red + (window.top + down.first) * frame.row_stride +
                                 (window.left + across.first) * frame.pixel_stride;
#pragma unroll 1
    for (int x = 0; x < across.count; ++x) {
      filter::Taps taps = down;
      std::uint32_t levels[3] = {};
#pragma unroll 1
      for (int y = 0; y < taps.count; ++y) {
        const std::uint8_t* red = corner + y * frame.row_stride + x * frame.pixel_stride;
        const std::uint32_t weight = taps.next();
        for (int c = 0; c < 3; ++c) {
          levels[c] +=
              filter::term(filter::to_level(red[c * frame.channel_stride]), weight, taps.truncates);
        }
      }
      const std::uint32_t weight = across.next();
      for (int c = 0; c < 3; ++c) {
        sums[c] += filter::term(filter::finish(levels[c]), weight, across.truncates);
      }
    }
  }
  for (int c = 0; c < 3; ++c) {
    job.crops[3 * int64_t{at} + c] = filter::to_byte(filter::finish(sums[c]));
  }
}

}  // namespace reidsdk::cuda
