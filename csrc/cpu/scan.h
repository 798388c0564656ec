// Device::distances, top_k and within on the CPU.
#pragma once

#include "cpu/kernels.h"

namespace reidsdk::cpu {

class Scanner {
 public:
  Scanner(const Kernels& kernels, int threads, const Scan& scan)
      : kernels_(kernels), threads_(threads), scan_(scan) {}

  void distances(float* to) const;
  // Also returns what `within` would, for the rows that have limits.
  Lists top_k(int64_t k, int32_t* rows, float* distances, std::span<const float> limits) const;
  Lists within(std::span<const float> limits) const;

 private:
  const Kernels& kernels_;
  const int threads_;
  const Scan& scan_;
};

}  // namespace reidsdk::cpu
