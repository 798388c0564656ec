// One level of a sketch: every row's codes at one number of bits a value.
#pragma once

#include <array>
#include <atomic>

#include "cpu/kernels.h"

namespace reidsdk::cpu {

// Spaces out the tries of something that mostly fails. Threads may race, which costs only time.
class Backoff {
 public:
  bool due() {
    const int wait = wait_;
    if (wait > 0) wait_ = wait - 1;
    return wait <= 0;
  }
  void note(bool succeeded) {
    constexpr int kMostFailures = 6;  // then one try in 32
    const int failures = failures_ = std::clamp(failures_ + (succeeded ? -1 : 1), 0, kMostFailures);
    wait_ = succeeded ? 0 : (1 << failures) / 2 - 1;
  }

 private:
  std::atomic<int> wait_{0}, failures_{0};
};

class Level {
 public:
  Level(int bits, int64_t columns) : bits(bits), panel_bytes(cpu::panel_bytes(columns, bits)) {}

  // Keeps the first `count` rows and makes room for `rows`, in whole blocks. The spare places are
  // zero, since they are read too, though never admitted.
  void grow(int64_t count, int64_t rows);
  // `codes` are a row's bytes, in the order of its columns.
  void write(int64_t row, const RowHeader& header, const std::uint8_t* codes) const;

  std::uint8_t* panel_of(int64_t row) const {
    return static_cast<std::uint8_t*>(panels_.get()) + row / kPanel * panel_bytes;
  }

  // B of sketch.h: about the root of |g'| / |f|.
  float balance() const { return bits == 8 ? 8 : bits == 4 ? 3 : 2; }

  // Whether this level suffices depends mostly on how deep the searches go.
  Backoff& backoff(int64_t k, bool grouped) const {
    return (*backoffs_)[grouped][std::bit_width(static_cast<std::uint32_t>(k)) - 1];
  }

  int bits;
  int64_t panel_bytes;

 private:
  using Backoffs = std::array<std::array<Backoff, 32>, 2>;

  Buffer panels_;
  int64_t capacity_ = 0;
  std::unique_ptr<Backoffs> backoffs_ = std::make_unique<Backoffs>();
};

}  // namespace reidsdk::cpu
