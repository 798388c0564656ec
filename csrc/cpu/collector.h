// The rows that may still be among one query's results, while a scan passes over a table.
//
// A collector compares keys: a kProduct distance itself, or a Euclidean distance squared again,
// which has the same ties and whose root is that distance exactly. An entry whose two bounds are
// equal has been scored in float32. Rows must arrive in rising order.
#pragma once

#include <vector>

#include "cpu/kernels.h"

namespace reidsdk::cpu {

// The key of a row, from its dot or squares and the sum of the two biases.
inline float key_of(Scan::Form form, float sum, float bias) {
  if (form == Scan::kProduct) return std::max(0.f, bias - sum);
  const float distance = std::sqrt(sum);
  return distance * distance;
}

// Keys are not negative, so entries order by key and then by row.
using Entry = std::uint64_t;
inline Entry entry_of(float key, int32_t row) {
  return Entry{std::bit_cast<std::uint32_t>(key)} << 32 | static_cast<std::uint32_t>(row);
}
inline float key_of(Entry entry) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(entry >> 32));
}
inline int32_t row_of(Entry entry) { return static_cast<int32_t>(entry); }

// Serves each query of a block in turn, so that its scratch space is shared.
class Collector {
 public:
  Collector(const Kernels& kernels, const Scan& scan, int64_t k, int64_t capacity)
      : kernels_(kernels),
        scan_(scan),
        k_(k),
        places_(capacity),
        rows_(capacity),
        sums_(capacity) {}

  // Lowers `admit` to about the k-th upper bound, and drops the rows that this rules out.
  void tighten(Candidates& list) const;
  // Scores the entries from `first` on whose bounds' midpoint is at most `ceiling`.
  void score(int64_t query, Candidates& list, int64_t first,
             float ceiling = std::numeric_limits<float>::infinity());
  // Scores the likeliest k, whose true distances rule out more than their bounds did.
  void sharpen(int64_t query, Candidates& list);
  // Scores as few rows as it can, and leaves the best k. Returns them, in order.
  std::span<const Entry> settle(int64_t query, Candidates& list);

 private:
  const Kernels& kernels_;
  const Scan& scan_;
  const int64_t k_;
  std::vector<int32_t> places_, rows_;
  std::vector<float> sums_;
  std::vector<Entry> entries_;
};

}  // namespace reidsdk::cpu
