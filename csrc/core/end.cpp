// Expanded neighbourhoods. fusion.h turns their means into one scan.
#include "core/fusion.h"
#include "core/ranking.h"

namespace reidsdk {
namespace {

int64_t expansion_size(const End& end) {
  return end.t + int64_t{end.t} * end.m - int64_t{end.c} * end.t * (end.t - 1) / 2;
}

// Writes `count` means, of the neighbourhoods that start from nearest(i), in bounded memory.
template <class NearestOf>
void expanded_means(const End& end, const Collection& collection, const Graph& graph, int64_t count,
                    NearestOf nearest, Rows to, std::span<const int32_t> targets) {
  const int64_t size = expansion_size(end), block = 1 + (1 << 20) / size;
  for (int64_t first = 0; first < count; first += block) {
    const int64_t some = std::min(block, count - first);
    Lists lists{std::vector<int64_t>(some + 1), std::vector<int32_t>(some * size),
                std::vector<float>(some * size)};
    int64_t at = 0;
    for (int64_t i = 0; i < some; ++i) {
      int64_t width = end.m;
      for (int32_t neighbour : nearest(first + i)) {
        lists.rows[at++] = neighbour;
        for (int32_t further : graph.neighbours(neighbour, width)) lists.rows[at++] = further;
        width -= end.c;
      }
      const int64_t start = lists.starts[i];
      std::fill_n(lists.values.begin() + start, at - start,
                  1 / static_cast<float>(std::max<int64_t>(at - start, 1)));
      lists.starts[i + 1] = at;
    }
    lists.rows.resize(at);
    lists.values.resize(at);
    if (targets.empty()) {
      collection.device.combine(collection.rows(), lists, to.slice(first, some), {});
    } else {
      collection.device.combine(collection.rows(), lists, to, {targets.subspan(first, some)});
    }
  }
}

// The means of rows of the collection, written to the same rows of `to` or one after another.
void neighbourhood_means(const End& end, const Collection& collection, const Graph& graph,
                         std::span<const int32_t> rows, Rows to, bool in_place) {
  // A row with no neighbours stands for itself.
  const auto nearest = [&](int64_t i) {
    const auto neighbours = graph.neighbours(rows[i], end.t);
    return neighbours.empty() ? rows.subspan(i, 1) : neighbours;
  };
  expanded_means(end, collection, graph, std::ssize(rows), nearest, to,
                 in_place ? rows : rows.first(0));
}

// Each row beside the mean of its expanded neighbourhood, and the metric's bias for it.
struct ExpandedTable {
  explicit ExpandedTable(const Collection& collection)
      : table(collection.device, 2 * collection.rows().width) {}

  // Brings `rows` up to date, in a table of the collection's first `count`.
  void write(const End& end, const Fusion& fusion, const Collection& collection, const Graph& graph,
             int64_t count, std::span<const int32_t> rows) {
    const int64_t width = collection.rows().width;
    table.resize(count);
    if (rows.empty()) return;
    collection.device.combine(collection.rows(), single_lists(rows), table.rows().columns(0, width),
                              {.targets = rows});
    neighbourhood_means(end, collection, graph, rows, table.rows().columns(width, width), true);
    if (fusion.has_metric()) {
      const int64_t known = std::ssize(bias);
      const auto added = fusion.row_bias(collection.rows().slice(known, count - known));
      bias.insert(bias.end(), added.begin(), added.end());
    }
    table.changed(rows);
  }

  Table table;
  std::vector<float> bias;
};

class EndRanking final : public Ranking {
 public:
  EndRanking(const Collection& collection, Rows queries,
             std::shared_ptr<const ExpandedTable> expanded, Fusion::Queries terms)
      : cosine_(collection, queries),
        expanded_(std::move(expanded)),
        terms_(std::move(terms)),
        scan_(expanded_->table.scan(terms_.vectors.rows(), terms_.bias, {})) {
    scan_.row_bias = expanded_->bias;
  }

  void distances(int64_t first, int64_t count, float* to) const override {
    cosine_.device.distances(scan_.of_queries(first, count), to);
  }

  void top_k(const Selection& selection, const Deliver& deliver) const override {
    if (!selection.has_threshold()) return select(cosine_.device, scan_, selection, deliver);
    Nearest best(scan_.queries.count, selection.k);
    select(cosine_.device, scan_, {selection.k, selection.allowed, selection.groups}, best.taker());
    const std::vector<int32_t> failed = with_a_failing_row(selection, best);
    // Every row may pass for every query, and a listed row takes four times a distance's memory.
    const int64_t block = block_of_queries(std::ssize(failed), 4 * scan_.rows.count);
    for (const auto some : blocks_of(failed, block)) choose_among_passing(selection, some, best);
    deliver(0, best.rows, best.distances);
  }

 private:
  std::vector<int32_t> with_a_failing_row(const Selection& selection, const Nearest& best) const {
    const Lists found =
        products_with(cosine_.device, cosine_.scan.queries, cosine_.scan.rows, best.rows, best.k);
    std::vector<int32_t> failed;
    const auto passes = [&](float cosine) { return selection.passes(cosine_distance(cosine)); };
    for (int32_t i = 0; i < found.count(); ++i) {
      if (!std::ranges::all_of(found.values_of(i), passes)) failed.push_back(i);
    }
    return failed;
  }

  // Lists the rows that pass by their cosine, and takes END's distance to those alone.
  void choose_among_passing(const Selection& selection, std::span<const int32_t> queries,
                            Nearest& best) const {
    constexpr double kRounding = 1e-6;
    const Device& device = cosine_.device;
    ScanOfSome by_cosine(device, cosine_.scan, queries);
    by_cosine.allowed = selection.allowed.bits();
    const std::vector<float> limits(scan_.rows.count,
                                    static_cast<float>(1 - selection.threshold + kRounding));
    const Lists near = device.within(by_cosine, limits);
    const ScanOfSome by_end(device, scan_, queries);
    Lists products = near;
    device.list_products(by_end.queries, scan_.rows, products);
    std::vector<Place> places;
    for (int64_t i = 0; i < near.count(); ++i) {
      places.clear();
      for (int64_t j = near.starts[i]; j < near.starts[i + 1]; ++j) {
        if (!selection.passes(near.values[j])) continue;
        const int32_t row = near.rows[j];
        const float bias =
            by_end.query_bias[i] + (scan_.row_bias.empty() ? 0 : scan_.row_bias[row]);
        places.emplace_back(std::max(0.f, bias - products.values[j]), row);
      }
      selection.keep_best(places);
      best.set(queries[i], places);
    }
  }

  const ScanRanking cosine_;
  const std::shared_ptr<const ExpandedTable> expanded_;
  const Fusion::Queries terms_;
  Scan scan_;
};

class EndReranker final : public Reranker {
 public:
  EndReranker(const End& end, const Collection& collection)
      : end_(end),
        fusion_(collection.device, end, collection.dimension),
        expanded_(std::make_shared<ExpandedTable>(collection)) {}

  int64_t degree() const override { return std::max(end_.t, end_.m); }

  void update(const Collection& collection, const Graph& graph) override {
    if (end_.pool_queries) return;
    expanded_->write(end_, fusion_, collection, graph, collection.rows().count,
                     graph.touched(stamp_, end_.t, 1));
    stamp_ = graph.stamp();
  }

  std::unique_ptr<Ranking> rank(const Collection& collection, const Graph& graph,
                                Rows queries) const override {
    const Matrix means(collection.device, queries.count, queries.width);
    if (!end_.pool_queries) {
      const Nearest nearest = collection.nearest(queries, end_.t);
      expanded_means(end_, collection, graph, queries.count,
                     [&](int64_t i) { return nearest.rows_of(i); }, means.rows(), {});
      return std::make_unique<EndRanking>(collection, queries, expanded_,
                                          fusion_.queries(queries, means.rows()));
    }
    const int64_t count = collection.rows().count;
    const Collection pool = collection.pooled_with(queries);
    Graph pooled = graph;
    pooled.repair(pool, degree());
    const auto expanded = std::make_shared<ExpandedTable>(pool);
    expanded->write(end_, fusion_, pool, pooled, count, row_range(0, count));
    neighbourhood_means(end_, pool, pooled, row_range(count, count + queries.count), means.rows(),
                        false);
    return std::make_unique<EndRanking>(collection, queries, expanded,
                                        fusion_.queries(queries, means.rows()));
  }

 private:
  const End end_;
  const Fusion fusion_;
  const std::shared_ptr<ExpandedTable> expanded_;
  int64_t stamp_ = 0;
};

}  // namespace

std::unique_ptr<Reranker> make_reranker(const End& end, const Collection& collection) {
  return std::make_unique<EndReranker>(end, collection);
}

}  // namespace reidsdk
