// rerank="auto": each vector is drawn towards those neighbours that are much nearer than the rest.
#include "core/ranking.h"

namespace reidsdk {
namespace {

constexpr int64_t kNeighbours = 24;
constexpr float kCopy = 1e-6f;  // a cosine distance that rounding alone can explain

void push_weighted(Lists& lists, std::span<const int32_t> rows, std::span<const float> distances) {
  for (std::size_t j = 0; j < rows.size() && rows.size() == kNeighbours; ++j) {
    const float gap = 1 - distances[j] / std::max(distances.back(), kCopy);
    lists.push(rows[j], 4 * gap * gap * gap);
  }
  lists.close();
}

class AutoReranker final : public Reranker {
 public:
  explicit AutoReranker(const Collection& collection)
      : table_(collection.device, collection.dimension) {}

  int64_t degree() const override { return kNeighbours; }

  void update(const Collection& collection, const Graph& graph) override {
    const std::vector<int32_t> rows = graph.touched(stamp_, 0, 0);
    table_.resize(collection.rows().count);
    if (!rows.empty()) {
      Lists lists;
      for (int32_t row : rows) {
        lists.push(row, 1);
        push_weighted(lists, graph.neighbours(row, kNeighbours), graph.distances(row, kNeighbours));
      }
      collection.device.combine(collection.rows(), lists, table_.rows(),
                                {.targets = rows, .normalise = true});
      table_.changed(rows);
    }
    stamp_ = graph.stamp();
  }

  std::unique_ptr<Ranking> rank(const Collection& collection, const Graph&,
                                Rows queries) const override {
    const Nearest nearest = collection.nearest(queries, kNeighbours);
    Lists lists, copies;
    for (int64_t i = 0; i < queries.count; ++i) {
      push_weighted(lists, nearest.rows_of(i), nearest.distances_of(i));
      for (int64_t j = 0; j < nearest.k && nearest.distances_of(i)[j] <= kCopy; ++j) {
        copies.push(nearest.rows_of(i)[j], 0);
      }
      copies.close();
    }
    Matrix drawn(collection.device, queries.count, queries.width);
    collection.device.copy(queries, drawn.rows());
    collection.device.combine(collection.rows(), lists, drawn.rows(),
                              {.accumulate = true, .normalise = true});
    auto ranking = std::make_unique<ScanRanking>(table_, std::move(drawn),
                                                 std::vector<float>(queries.count, 1 + kCopy));
    ranking->corrections = std::move(copies);
    return ranking;
  }

 private:
  Table table_;
  int64_t stamp_ = 0;
};

}  // namespace

std::unique_ptr<Reranker> make_reranker(const Auto&, const Collection& collection) {
  return std::make_unique<AutoReranker>(collection);
}

}  // namespace reidsdk
