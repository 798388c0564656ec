// Expanded neighbourhoods. fusion.h turns their means into one scan.
#include "core/fusion.h"
#include "core/lists.h"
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
  constexpr int64_t kMostEntries = 1 << 20;
  const int64_t block = 1 + kMostEntries / expansion_size(end);
  for (int64_t first = 0; first < count; first += block) {
    const int64_t some = std::min(block, count - first);
    const auto expand = [&](int32_t i, Lists& lists) {
      int64_t width = end.m;
      for (int32_t neighbour : nearest(first + i)) {
        lists.rows.push_back(neighbour);
        for (int32_t further : graph.neighbours(neighbour, width)) lists.rows.push_back(further);
        width -= end.c;
      }
      lists.values.resize(lists.rows.size(),
                          1 / static_cast<float>(lists.rows.size() - lists.values.size()));
    };
    const Lists lists = build_lists(some, collection.threads, [&] { return expand; });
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

  // Brings `rows` up to date, in a table of the collection's first `count`. Call table.changed
  // afterwards.
  void write(const End& end, const Fusion& fusion, const Collection& collection, const Graph& graph,
             int64_t count, std::span<const int32_t> rows) {
    const int64_t width = collection.rows().width;
    table.resize(count);
    collection.device.combine(collection.rows(), single_lists(rows), table.rows().columns(0, width),
                              {.targets = rows});
    neighbourhood_means(end, collection, graph, rows, table.rows().columns(width, width), true);
    if (fusion.has_metric()) {
      const std::vector<float> own =
          fusion.row_bias(gather(collection.device, collection.rows(), rows).rows());
      bias.resize(count);
      for (std::size_t i = 0; i < rows.size(); ++i) bias[rows[i]] = own[i];
    }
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
        expanded_(std::make_shared<ExpandedTable>(collection)),
        pace_(collection.device.worthy_queries()) {}

  int64_t degree() const override { return std::max(end_.t, end_.m); }

  int64_t update(const Collection& collection, const Graph& graph, const Stint& stint) override {
    if (end_.pool_queries) return 0;
    // Without room to spare, the next add would have the whole table copied within one stint.
    constexpr int64_t kSpareShare = 8;
    if (const int64_t count = collection.rows().count; !expanded_->table.rows().count) {
      expanded_->table.reserve(std::min(count + count / kSpareShare, kMaxRows));
    }
    if (stamp_ != graph.stamp()) {
      std::vector<int32_t> due;
      const std::vector<int32_t> touched = graph.touched(stamp_, end_.t);
      std::set_union(touched.rbegin(), touched.rend(), due_.begin(), due_.end(),
                     std::back_inserter(due), std::greater());
      due_ = std::move(due);
      stamp_ = graph.stamp();
    }
    while (!due_.empty() && !stint.over()) {
      pace_.run(stint, [&](int64_t most) {
        const std::vector<int32_t> some(due_.rbegin(),
                                        due_.rbegin() + std::min(most, std::ssize(due_)));
        expanded_->write(end_, fusion_, collection, graph, collection.rows().count, some);
        written_.insert(written_.end(), some.begin(), some.end());
        due_.resize(due_.size() - some.size());
        return some.size();
      });
    }
    return std::ssize(due_);
  }

  void seal() override {
    if (written_.empty()) return;
    std::ranges::sort(written_);
    written_.erase(std::unique(written_.begin(), written_.end()), written_.end());
    expanded_->table.changed(written_);
    written_ = {};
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
    expanded->table.changed({});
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
  std::vector<int32_t> due_;      // rows to write, the last first
  std::vector<int32_t> written_;  // since the last seal
  Pace pace_;
};

}  // namespace

std::unique_ptr<Reranker> make_reranker(const End& end, const Collection& collection) {
  return std::make_unique<EndReranker>(end, collection);
}

}  // namespace reidsdk
