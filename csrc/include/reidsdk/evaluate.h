// Scores a ranking against the truth, a block of queries at a time.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "reidsdk/index.h"

namespace reidsdk {

// A person for each row, and a camera for each row or for none.
struct Labels {
  std::span<const std::int64_t> people;
  std::span<const std::int64_t> cameras = {};
};

// A query with no true match has a `first_match` of -1, and NaN for the rest.
struct QueryScore {
  std::int64_t first_match;  // its rank, from 0
  double average_precision;
  double trapezoid_precision;  // as the official Market-1501 script integrates
  double inverse_negative_penalty;
};

// With cameras, rows of a query's own person and camera are left out of its ranking.
std::vector<QueryScore> evaluate(const Index& gallery, Labels gallery_labels, Vectors queries,
                                 Labels query_labels, const Rerank& rerank = {});

}  // namespace reidsdk
