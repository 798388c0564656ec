// The ways to re-rank a cosine search. Their definitions are in docs/maths.md.
#pragma once

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

namespace reidsdk {

// The most neighbours of a row that a re-ranker may use.
constexpr int kMaxNeighbours = 1024;

// The metric M = L L', by its factor L: `dimension` rows of `rank` values.
struct Mahalanobis {
  std::vector<float> factor;
  std::int64_t dimension = 0;
  std::int64_t rank = 0;

  // Throws InputError unless the factor has that shape and is finite.
  void check() const;
  bool operator==(const Mahalanobis&) const = default;
};

// The expanded neighbourhood distance, over the t nearest rows and the m - j c nearest of the j-th.
struct End {
  int t = 0;
  int m = 0;
  int c = 2;
  std::shared_ptr<const Mahalanobis> mahalanobis = nullptr;
  double end_weight = 0.9;  // END's share of the distance, where there is a metric
  bool pool_queries = false;

  // Throws InputError if a setting is out of range.
  void check() const;
  bool operator==(const End& other) const;
};

// The k-reciprocal encoding of Zhong et al. (2017), which always pools the queries.
struct KReciprocal {
  int k1 = 20;
  int k2 = 6;
  double original_weight = 0.3;

  // Throws InputError if a setting is out of range.
  void check() const;
  bool operator==(const KReciprocal&) const = default;
};

// Re-ranks as far as the gallery's structure supports, each query alone. It may improve between
// releases.
struct Auto {
  // It reorders this many of a query's nearest rows, and reads no others.
  static constexpr int kShortlist = 384;

  bool operator==(const Auto&) const = default;
};

// std::monostate, or `{}`, is no re-ranking.
using Rerank = std::variant<std::monostate, End, KReciprocal, Auto>;

}  // namespace reidsdk
