// Long work on an index is done in stints, so that writers get their turn in between.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace reidsdk {

class Stint {
 public:
  explicit Stint(double seconds) : seconds(seconds) {}

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  bool over() const { return elapsed() >= seconds; }

  const double seconds;

 private:
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start_ = Clock::now();
};

// Sizes the blocks of one kind of work so that each takes about a stint, on any device.
class Pace {
 public:
  explicit Pace(std::int64_t least) : least_(static_cast<double>(least)), rows_(least_) {}

  // work(most) does up to that many rows, and returns how many.
  template <class Work>
  void run(const Stint& stint, Work work) {
    const double before = stint.elapsed();
    const auto done = static_cast<double>(work(static_cast<std::int64_t>(rows_)));
    const double fitting = done * stint.seconds / std::max(stint.elapsed() - before, 1e-9);
    rows_ = std::max(least_, std::min({kMostRows, kMostGrowth * rows_, fitting}));
  }

 private:
  static constexpr double kMostRows = 8192;  // whose lists are held at once
  static constexpr double kMostGrowth = 4;

  double least_, rows_;
};

}  // namespace reidsdk
