// What every way of ranking offers to Index.
#pragma once

#include "core/graph.h"

namespace reidsdk {

// The distances from one batch of queries to the rows of a collection.
class Ranking {
 public:
  virtual ~Ranking() = default;
  // For queries [first, first + count), to every row. Those to removed rows mean nothing.
  virtual void distances(int64_t first, int64_t count, float* to) const = 0;
  // As Device::top_k, for all the queries.
  virtual void top_k(const Selection& selection, const Deliver& deliver) const = 0;
};

// How many queries' distances to hold at once: enough to make a pass over the rows worth its while.
inline int64_t block_of_queries(int64_t queries, int64_t rows) {
  constexpr int64_t kMostDistances = 128 << 20, kAmpleDistances = 8 << 20, kWorthyQueries = 192;
  rows = std::max<int64_t>(rows, 1);
  const int64_t ample = std::max(kWorthyQueries, kAmpleDistances / rows);
  return std::min(queries, std::clamp<int64_t>(kMostDistances / rows, 1, ample));
}

// A ranking that is one scan. As made here, it is the cosine's.
struct ScanRanking : Ranking {
  ScanRanking(const Collection& collection, Rows queries)
      : device(collection.device),
        bias(queries.count, 1),
        scan(collection.table.scan(queries, bias, {})) {}
  ScanRanking(const ScanRanking&) = delete;

  void distances(int64_t first, int64_t count, float* to) const override;
  // The threshold is put on this scan's own distances.
  void top_k(const Selection& selection, const Deliver& deliver) const override;

  const Device& device;
  std::vector<float> bias;
  Scan scan;
};

// `scan` with the selection's rows and groups. The threshold is put on its own distances.
void select(const Device& device, Scan scan, const Selection& selection, const Deliver& deliver);

// A re-ranker, with what it keeps about one collection.
class Reranker {
 public:
  virtual ~Reranker() = default;
  // How many neighbours of each row it reads from the graph; at least 1.
  virtual int64_t degree() const = 0;
  // Catches up with a collection that has changed, once the graph has, as Graph::repair does.
  virtual int64_t update(const Collection& collection, const Graph& graph, const Stint& stint) = 0;
  // The end of that work, which does not read the collection. No search runs during either.
  virtual void seal() {}
  // `queries` have unit length, and neither they nor the live rows are empty. Many threads may call
  // this at once. The result may refer to all three arguments and to this object.
  virtual std::unique_ptr<Ranking> rank(const Collection& collection, const Graph& graph,
                                        Rows queries) const = 0;
};

std::unique_ptr<Reranker> make_reranker(const End& end, const Collection& collection);
std::unique_ptr<Reranker> make_reranker(const KReciprocal& settings, const Collection& collection);

// It needs no graph and keeps nothing. The arguments are as for Reranker::rank.
std::unique_ptr<Ranking> rank_by_auto(const Collection& collection, Rows queries);

}  // namespace reidsdk
