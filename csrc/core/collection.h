// The rows of an index, and which of them are live.
#pragma once

#include "core/table.h"

namespace reidsdk {

// k nearest rows for each of some vectors, nearest first.
struct Nearest {
  int64_t k = 0;
  std::vector<int32_t> rows;
  std::vector<float> distances;

  std::span<const int32_t> rows_of(int64_t i) const { return std::span(rows).subspan(i * k, k); }
  std::span<const float> distances_of(int64_t i) const {
    return std::span(distances).subspan(i * k, k);
  }
};

// Loads a caller's vectors into `to` and returns their norms. Refuses a row that has no direction,
// calling it `noun` and its number.
std::vector<double> load_checked(const Device& device, Vectors from, bool normalise, Rows to,
                                 const char* noun);

class Collection {
 public:
  Collection(const Device& device, int64_t dimension, int threads)
      : device(device), dimension(dimension), threads(threads), table(device, dimension) {}

  // Appends `count` live rows, which `fill` writes. If it throws, nothing has changed.
  void append(int64_t count, const std::function<void(Rows)>& fill);
  void remove(std::span<const int32_t> rows);
  // A copy that has `queries` as further rows.
  Collection pooled_with(Rows queries) const;

  // By cosine distance, among the live rows. The result's k is cut to their number.
  Nearest nearest(Rows queries, int64_t k) const;

  const Rows& rows() const { return table.rows(); }

  const Device& device;
  const int64_t dimension;
  const int threads;  // for work on the host
  Table table;
  RowSet live;
  int64_t live_count = 0;
  int64_t version = 0;  // rises with each change
};

}  // namespace reidsdk
