// END fused with a Mahalanobis metric, as one biased inner product.
//
// With x~ the mean of x's expanded neighbourhood, w END's weight and M = L L',
//     w (1 - (q~ . g + q . g~) / 2) + (1 - w) (q - g)' M (q - g)
//   = [w + (1 - w) |L'q|^2] + [(1 - w) |L'g|^2] - [w q~ / 2 + 2 (1 - w) M q, w q / 2] . [g, g~]
// The three brackets before the dot are a query's bias, a row's bias and a query's vector.
#pragma once

#include <optional>

#include "core/table.h"

namespace reidsdk {

class Fusion {
 public:
  Fusion(const Device& device, const End& end, int64_t dimension);

  bool has_metric() const { return factor_.has_value(); }
  std::vector<float> row_bias(Rows rows) const;

  struct Queries {
    Matrix vectors;
    std::vector<float> bias;
  };
  Queries queries(Rows queries, Rows means) const;

 private:
  Matrix project(Rows rows) const;
  std::vector<float> weighted_squares(Rows projected) const;

  const Device& device_;
  float weight_ = 1;
  std::optional<Matrix> factor_, transposed_;  // padded with zero rows
};

}  // namespace reidsdk
