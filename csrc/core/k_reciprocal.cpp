// k-reciprocal re-ranking (Zhong et al. 2017) over sparse lists, as its authors' code computes it.
//
// Among queries and gallery together, with d the cosine distance, o(x, y) = (d(x, y) / max d(x,
// .))^2 and R(x, k) the rows of x's k + 1 nearest (itself included) that have x among theirs:
//     R*(x)   = R(x, k1), joined by each R(y, k1 / 2), y in R(x, k1), over 2/3 of which lies in it
//     V(x)    = exp(-o(x, .)) on R*(x), scaled to sum to 1, then averaged over x's k2 nearest
//     D(q, g) = (1 - w) (1 - s / (2 - s)) + w o(q, g),      s = the sum of min(V(q), V(g))
#include <cmath>
#include <numeric>
#include <utility>

#include "core/lists.h"
#include "core/ranking.h"
#include "cpu/threads.h"

namespace reidsdk {
namespace {

Lists reciprocal_lists(const Collection& pool, const Graph& graph, int64_t k) {
  return build_lists(pool.rows().count, pool.threads, [&] {
    return [&](int32_t row, Lists& lists) {
      lists.push(row, 0);
      for (int32_t other : graph.neighbours(row, k)) {
        const auto back = graph.neighbours(other, k);
        if (std::ranges::find(back, row) != back.end()) lists.push(other, 0);
      }
    };
  });
}

Lists expanded_lists(const Collection& pool, const Graph& graph, int k1) {
  const int half = k1 / 2 + (k1 % 4 == 3);  // halves round to even
  const Lists full = reciprocal_lists(pool, graph, k1), close = reciprocal_lists(pool, graph, half);
  const int64_t count = pool.rows().count;
  return build_lists(count, pool.threads, [&] {
    // For each other row, the last row whose R and whose R* held it.
    return [&, in_full = std::vector<int32_t>(count, -1), taken = std::vector<int32_t>(count, -1)](
               int32_t row, Lists& lists) mutable {
      const auto take = [&](std::span<const int32_t> others) {
        for (int32_t other : others) {
          if (std::exchange(taken[other], row) != row) lists.push(other, 0);
        }
      };
      take(full.rows_of(row));
      for (int32_t other : full.rows_of(row)) in_full[other] = row;
      for (int32_t other : full.rows_of(row)) {
        const auto theirs = close.rows_of(other);
        const auto shared = std::ranges::count(theirs, row, [&](int32_t r) { return in_full[r]; });
        if (3 * shared > 2 * std::ssize(theirs)) take(theirs);
      }
    };
  });
}

// V, given 1 / max d(x, .)^2 for each row.
Lists encodings(const Collection& pool, const Graph& graph, const KReciprocal& settings,
                std::span<const float> scales) {
  Lists own = expanded_lists(pool, graph, settings.k1);
  pool.device.list_products(pool.rows(), pool.rows(), own);
  const int64_t count = own.count();
  for (int64_t row = 0; row < count; ++row) {
    const auto weights = std::span(own.values).subspan(own.starts[row], own.rows_of(row).size());
    float total = 0;
    for (float& weight : weights) {
      const float distance = cosine_distance(weight);
      total += weight = std::exp(-distance * distance * scales[row]);
    }
    for (float& weight : weights) weight /= total;
  }
  return build_lists(count, pool.threads, [&] {
    return [&, sums = std::vector<float>(count)](int32_t row, Lists& lists) mutable {
      const auto add = [&](int32_t from) {
        for (int64_t j = own.starts[from]; j < own.starts[from + 1]; ++j) {
          if (sums[own.rows[j]] == 0) lists.push(own.rows[j], 0);
          sums[own.rows[j]] += own.values[j];
        }
      };
      const auto others = graph.neighbours(row, settings.k2 - 1);
      add(row);
      for (int32_t other : others) add(other);
      for (int64_t j = lists.starts.back(); j < std::ssize(lists.rows); ++j) {
        lists.values[j] = std::exchange(sums[lists.rows[j]], 0) / (1.f + others.size());
      }
    };
  });
}

// For each row, which of the first `count` lists hold it, and with what value.
Lists transposed(const Lists& lists, int64_t count) {
  const int64_t entries = lists.starts[count];
  Lists columns{std::vector<int64_t>(lists.count() + 1), std::vector<int32_t>(entries),
                std::vector<float>(entries)};
  for (int64_t j = 0; j < entries; ++j) ++columns.starts[lists.rows[j] + 1];
  std::partial_sum(columns.starts.begin(), columns.starts.end(), columns.starts.begin());
  std::vector<int64_t> next = columns.starts;
  for (int32_t i = 0; i < count; ++i) {
    for (int64_t j = lists.starts[i]; j < lists.starts[i + 1]; ++j) {
      const int64_t place = next[lists.rows[j]]++;
      columns.rows[place] = i;
      columns.values[place] = lists.values[j];
    }
  }
  return columns;
}

// 1 / max d(x, .)^2 for each row. Where all are the same, the published code divides 0 by 0.
std::vector<float> scales_from(const Graph& farthest, int64_t count) {
  constexpr float kRounding = 1e-6f;
  std::vector<float> scales(count);
  for (int64_t row = 0; row < count; ++row) {
    for (const float to_opposite : farthest.distances(row, 1)) {
      if (const float d = 2 - to_opposite; d > kRounding) scales[row] = 1 / (d * d);
    }
  }
  return scales;
}

class JaccardRanking final : public Ranking {
 public:
  JaccardRanking(const Collection& gallery, Rows queries, Lists encodings,
                 std::vector<float> scales, float weight)
      : gallery_(gallery),
        cosine_(gallery, queries),
        encodings_(std::move(encodings)),
        holders_(transposed(encodings_, gallery.rows().count)),
        scales_(std::move(scales)),
        weight_(weight) {}

  void distances(int64_t first, int64_t count, float* to) const override {
    cosine_.distances(first, count, to);
    const int64_t rows = gallery_.rows().count;
    parallel_ranges(count, query_nanoseconds(), gallery_.threads, [&](int64_t begin, int64_t end) {
      std::vector<float> shared(rows);
      for (int64_t i = begin; i < end; ++i) finish(first + i, to + i * rows, shared.data());
    });
  }

  // The final distance can tie where the cosine does not, so no scan can stand in for it.
  void top_k(const Selection& selection, const Deliver& deliver) const override {
    const int64_t queries = cosine_.scan.queries.count, rows = gallery_.rows().count;
    const int64_t step = block_of_queries(queries, rows);
    const Array<float> block = new_array<float>(step, rows);
    for (int64_t first = 0; first < queries; first += step) {
      const int64_t count = std::min(step, queries - first);
      cosine_.distances(first, count, block.values.get());
      Nearest best(count, selection.k);
      parallel_ranges(count, query_nanoseconds(), gallery_.threads,
                      [&](int64_t begin, int64_t end) {
                        std::vector<float> shared(rows);
                        for (int64_t i = begin; i < end; ++i) {
                          if (selection.has_threshold()) {
                            std::ranges::replace_if(
                                block[i], [&](float d) { return !selection.passes(d); }, NAN);
                          }
                          finish(first + i, block[i].data(), shared.data());
                          best.set(i, best_of(block[i], selection));
                        }
                      });
      deliver(first, best.rows, best.distances);
    }
  }

 private:
  double query_nanoseconds() const { return 2e4 + static_cast<double>(gallery_.rows().count); }

  // Turns a query's cosine distances into final ones. `shared` is all zeros, before and after.
  void finish(int64_t query, float* distances, float* shared) const {
    query += gallery_.rows().count;
    for (int64_t j = encodings_.starts[query]; j < encodings_.starts[query + 1]; ++j) {
      const int64_t column = encodings_.rows[j];
      const float value = encodings_.values[j];
      for (int64_t h = holders_.starts[column]; h < holders_.starts[column + 1]; ++h) {
        shared[holders_.rows[h]] += std::min(value, holders_.values[h]);
      }
    }
    const float jaccard_weight = 1 - weight_, scale = weight_ * scales_[query];
    for (int64_t row = 0, rows = gallery_.rows().count; row < rows; ++row) {
      const float jaccard = std::max(0.f, 1 - shared[row] / (2 - shared[row]));
      distances[row] = jaccard_weight * jaccard + scale * distances[row] * distances[row];
      shared[row] = 0;
    }
  }

  // Rows at a distance of NaN are left out.
  static std::vector<Place> best_of(std::span<const float> all, const Selection& selection) {
    std::vector<Place> best;
    float limit = INFINITY;
    for (int32_t row = 0; row < std::ssize(all); ++row) {
      if (!(all[row] < limit) || !selection.allowed.has(row)) continue;
      best.emplace_back(all[row], row);
      if (std::ssize(best) < 2 * selection.k) continue;
      selection.keep_best(best);
      if (std::ssize(best) == selection.k) limit = best.back().first;
    }
    selection.keep_best(best);
    return best;
  }

  const Collection& gallery_;
  const ScanRanking cosine_;
  const Lists encodings_, holders_;
  const std::vector<float> scales_;
  const float weight_;
};

class KReciprocalReranker final : public Reranker {
 public:
  explicit KReciprocalReranker(const KReciprocal& settings) : settings_(settings) {
    settings.check();
  }

  int64_t degree() const override { return std::max(settings_.k1, settings_.k2 - 1); }

  int64_t update(const Collection& collection, const Graph&, const Stint& stint) override {
    return farthest_.repair(collection, 1, stint);
  }

  std::unique_ptr<Ranking> rank(const Collection& collection, const Graph& graph,
                                Rows queries) const override {
    const Collection pool = collection.pooled_with(queries);
    Graph pooled = graph;
    pooled.repair(pool, degree());
    Graph farthest = farthest_;
    farthest.repair(pool, 1);
    std::vector<float> scales = scales_from(farthest, pool.rows().count);
    Lists encoded = encodings(pool, pooled, settings_, scales);
    return std::make_unique<JaccardRanking>(collection, queries, std::move(encoded),
                                            std::move(scales),
                                            static_cast<float>(settings_.original_weight));
  }

 private:
  const KReciprocal settings_;
  Graph farthest_{Graph::kFarthest};
};

}  // namespace

std::unique_ptr<Reranker> make_reranker(const KReciprocal& settings, const Collection&) {
  return std::make_unique<KReciprocalReranker>(settings);
}

}  // namespace reidsdk
