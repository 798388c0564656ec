// The CPU's narrow copy of a table, and of the queries that scan it.
//
// With c the centre, write a row as g = c + g' and a query as q = a c + q'. Then
//     q . g = q . c + a (c . g') + q' . g'        |q - g|^2 = |q'|^2 + |g'|^2 - 2 q' . g'  (a = 1)
// and only q' . g' costs work for each pair. With q' = s x + e and g' = t y + f for codes x and y,
//     |q' . g' - s t (x . y)|  <=  |e| |g'| + (|q'| + |e|) |f|
// by Cauchy-Schwarz, where the four norms are measured, not assumed. A relative slack covers every
// float32 rounding, both here and in the distance that is being bounded.
#pragma once

#include <vector>

#include "cpu/kernels.h"

namespace reidsdk::cpu {

// Queries in the form that Kernels::bound reads, tile after tile.
struct QueryCodes {
  std::vector<std::int8_t> codes;
  std::vector<QueryTerms> terms;
  int64_t bytes_per_query = 0;
};

class PanelSketch final : public Sketch {
 public:
  PanelSketch(const Kernels& kernels, int threads) : kernels_(kernels), threads_(threads) {}

  void update(Rows rows, std::span<const int32_t> changed) override;

  // Queries [first, first + count) of the scan. Euclidean bounds are of the squared distance.
  QueryCodes encode(const Scan& scan, int64_t first, int64_t count) const;

  std::uint8_t* panel_of(int64_t row) const {
    return static_cast<std::uint8_t*>(panels_.get()) + row / kPanel * panel_bytes(width_);
  }

  // A sum of `width` terms in 8 lanes is off by at most (width / 8 + 3) 2^-24 of its terms'
  // magnitudes. A bound holds fewer than eight such sums, and some dozens of single roundings.
  float slack() const { return static_cast<float>(width_ + 128) * 0x1p-24f; }

 private:
  void reserve(int64_t rows);
  void encode_rows(Rows rows, std::span<const int32_t> which);
  float dot(const float* a, const float* b) const;

  const Kernels& kernels_;
  const int threads_;
  Buffer panels_;
  int64_t width_ = 0, count_ = 0, capacity_ = 0;
  std::vector<float> centre_;
  float centre_square_ = 0;
  int64_t centred_at_ = 0;  // how many rows there were when the centre was chosen
};

}  // namespace reidsdk::cpu
