// A caller's matrix of vectors.
#pragma once

#include <cstdint>

namespace reidsdk {

// `rows` contiguous float32 rows of `dimension` values, which the core reads and never keeps.
struct Vectors {
  const float* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t dimension = 0;
  // The GPU whose memory holds `data`, or -1 for host memory. Work that writes it must be finished,
  // or queued on that GPU's legacy default stream.
  int gpu = -1;
};

}  // namespace reidsdk
