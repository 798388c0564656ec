// The rows of an index, and which of them are live.
#pragma once

#include "core/selection.h"
#include "cpu/kernels.h"

namespace reidsdk {

// Whether float32 holds the squares of a vector of this length, with room for their sums.
inline bool is_squarable(double norm) { return norm >= 1e-15 && norm <= 1e15; }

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
  const int threads;  // this and the kernels are for work on the host
  const cpu::Kernels& kernels = cpu::chosen_kernels();
  Table table;
  RowSet live;
  int64_t live_count = 0;
  int64_t version = 0;  // rises with each change
};

}  // namespace reidsdk
