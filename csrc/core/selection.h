// Which rows a search returns, given their distances.
#pragma once

#include <cmath>
#include <utility>

#include "core/table.h"

namespace reidsdk {

using Place = std::pair<float, int32_t>;  // a distance and a row, so ties go to the lower row

struct Selection {
  int64_t k;  // at least 1, and at most the number of rows allowed
  const RowSet& allowed;
  std::span<const int32_t> groups = {};  // as Scan::groups
  double threshold = -INFINITY;          // the least cosine of a result

  bool has_threshold() const { return threshold > -INFINITY; }
  bool passes(float cosine_distance) const { return 1 - cosine_distance >= threshold; }

  // Leaves the best k of some allowed places, in order, with no row and no group twice.
  void keep_best(std::vector<Place>& places) const;
};

// k places for each of some queries, nearest first. Places that nothing fills hold kNoRow.
struct Nearest {
  Nearest(int64_t queries, int64_t k);

  std::span<const int32_t> rows_of(int64_t i) const { return std::span(rows).subspan(i * k, k); }
  std::span<const float> distances_of(int64_t i) const {
    return std::span(distances).subspan(i * k, k);
  }
  void set(int64_t i, std::span<const Place> places);
  // Copies in what is delivered to it.
  Deliver taker();

  int64_t k;
  std::vector<int32_t> rows;
  std::vector<float> distances;
};

}  // namespace reidsdk
