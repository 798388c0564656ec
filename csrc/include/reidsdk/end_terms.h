// END as a biased inner product, for a search engine other than Index:
//     distance(q, g) = query.bias[q] + row.bias[g] - query.vectors[q] . row.vectors[g]
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "reidsdk/index.h"

namespace reidsdk {

struct EndTerms {
  Array<float> vectors;  // twice as wide as the input
  std::vector<float> bias;
};

// Both take host vectors, and the mean of each one's expanded neighbourhood.
EndTerms end_rows(const End& end, Vectors rows, Vectors means);
EndTerms end_queries(const End& end, Vectors queries, Vectors means);

}  // namespace reidsdk
