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
  virtual void top_k(int64_t k, const RowSet& allowed, const Deliver& deliver) const = 0;
};

// How many queries' distances to hold at once: enough to make a pass over the rows worth its while.
inline int64_t block_of_queries(int64_t queries, int64_t rows) {
  const int64_t fit = (128 << 20) / std::max<int64_t>(rows, 1);
  return std::min(queries, std::clamp<int64_t>(fit, 1, std::max<int64_t>(192, fit / 16)));
}

// A ranking that is one scan, save for a few corrections.
struct ScanRanking : Ranking {
  ScanRanking(const Table& table, Matrix queries, std::vector<float> query_bias)
      : table(table), queries(std::move(queries)), query_bias(std::move(query_bias)) {}

  void distances(int64_t first, int64_t count, float* to) const override;
  void top_k(int64_t k, const RowSet& allowed, const Deliver& deliver) const override;

  const Table& table;
  Matrix queries;
  std::vector<float> query_bias;
  std::span<const float> row_bias;
  Scan::Form form = Scan::kProduct;
  // No lists, or one a query: rows, each at most once, whose distance is at most the given value.
  Lists corrections;
  std::shared_ptr<const void> owner;  // of the table and the bias, where they were made for this

 private:
  void correct(int64_t query, const RowSet& allowed, std::span<int32_t> rows,
               std::span<float> distances) const;
  Scan scan(int64_t first, int64_t count, std::span<const std::uint8_t> allowed) const;
};

// A re-ranker, with what it keeps about one collection.
class Reranker {
 public:
  virtual ~Reranker() = default;
  // How many neighbours of each row it reads from the graph; at least 1.
  virtual int64_t degree() const = 0;
  // Catches up with a collection that has changed, once the graph has. Nothing else runs meanwhile.
  // After an interrupt it is called again.
  virtual void update(const Collection& collection, const Graph& graph) = 0;
  // `queries` have unit length, and neither they nor the live rows are empty. Many threads may call
  // this at once. The result may refer to all three arguments and to this object.
  virtual std::unique_ptr<Ranking> rank(const Collection& collection, const Graph& graph,
                                        Rows queries) const = 0;
};

std::unique_ptr<Reranker> make_reranker(const End& end, const Collection& collection);
std::unique_ptr<Reranker> make_reranker(const KReciprocal& settings, const Collection& collection);
std::unique_ptr<Reranker> make_reranker(const Auto& settings, const Collection& collection);

}  // namespace reidsdk
