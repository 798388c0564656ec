// Passes a block of queries over a table's rows, and lists each query's candidates.
#pragma once

#include "cpu/sketch.h"

namespace reidsdk::cpu {

// The key of a row, from its dot or squares and the sum of the two biases. It is a kProduct
// distance itself, or a Euclidean distance squared again, which has the same ties and whose root is
// that distance exactly. Bounds are bounds of keys, and a candidate whose two are equal is scored.
inline float key_of(Scan::Form form, float sum, float bias) {
  if (form == Scan::kProduct) return std::max(0.f, bias - sum);
  const float distance = std::sqrt(sum);
  return distance * distance;
}

inline const PanelSketch& sketch_of(const Scan& scan) {
  return static_cast<const PanelSketch&>(*scan.sketch);
}

// key_of for one of the scan's queries and each of `rows`.
void score_rows(const Kernels& kernels, const Scan& scan, int64_t query,
                std::span<const int32_t> rows, float* keys);

// Writes the flags of rows [begin, end), a panel to a word, and returns whether any is set.
bool read_allowed(const Scan& scan, int64_t begin, int64_t end, std::uint16_t* to);

// A block of queries against a range of rows: one thread's task.
struct Piece {
  int64_t query, queries, begin, end;
};

class Sweep {
 public:
  static constexpr int64_t kMostRows = 512;

  // The rows that have `limits` are also admitted up to those. Lists start with room for `held`
  // candidates and a stripe more, and grow.
  Sweep(const Kernels& kernels, const Scan& scan, Piece piece, std::span<const float> limits,
        int64_t held, float admit);

  // Both take at most `stripe` rows, from the start of a panel. `bound` reads the sketch, for the
  // piece's queries [first, last), from the start of a tile. `score` takes the float32 product.
  void bound(int64_t begin, int64_t end, int64_t first, int64_t last);
  void score(int64_t begin, int64_t end);

  const int64_t stripe;
  std::vector<Candidates> lists;

 private:
  bool start(int64_t begin, int64_t end, int64_t first, int64_t last);

  const Kernels& kernels_;
  const Scan& scan_;
  const Piece piece_;
  const std::span<const float> limits_;
  std::vector<Buffer> buffers_;  // of each list
  QueryCodes codes_;
  Buffer sums_;
  std::uint16_t allowed_[kMostRows / kPanel];
  float stripe_bias_[kMostRows] = {}, stripe_limits_[kMostRows];
};

}  // namespace reidsdk::cpu
