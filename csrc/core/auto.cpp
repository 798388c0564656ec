// rerank="auto". With r(x) the distance from x to its 16th nearest row, x gives each of those 16
//     w(x, y) = 12 max(0, 1 - d(x, y) / ((r(x) + r(y)) / 2))^2
// and itself 1. Scaled to add up to 1, these are the chances of one step of a walk. x~ is the mean
// of the vectors that two steps reach, at unit length, and
//     D(q, g) = (1 - s) d(q, g) + s d(q~, g~)
// where the share s falls from 0.9 to 0 as the rows round q cease to have close partners. The row
// nearest to q drops the second term, so it stays first. Only ratios of distances are used, which
// keeps a model's scale of scores out of it. Rows are stored as [g, g~]. docs/auto.md has figures.
#include <array>

#include "core/ranking.h"

namespace reidsdk {
namespace {

constexpr int64_t kNeighbours = 16;
constexpr float kPull = 12;
constexpr float kMostShare = 0.9f;
// Typical values of (a row's nearest distance) / (its radius), with and without a partner.
constexpr float kPartnered = 0.55f, kAlone = 0.70f;
// More than rounding can take from d(q~, g~), so that no other row ties with the nearest.
constexpr float kMargin = 1e-5f;
// Rows whose lists are held at once.
constexpr int64_t kBlock = 4096;

struct Neighbours {
  std::span<const int32_t> rows;
  std::span<const float> distances;

  float radius() const { return distances.empty() ? 0 : distances.back(); }
};

Neighbours neighbours_of(const Graph& graph, int32_t row) {
  return {graph.neighbours(row, kNeighbours), graph.distances(row, kNeighbours)};
}

// The chances of staying, and of moving to each neighbour.
struct Step {
  Step(const Graph& graph, Neighbours near) {
    float total = 1;
    for (std::size_t j = 0; j < near.rows.size(); ++j) {
      const float reach = (near.radius() + neighbours_of(graph, near.rows[j]).radius()) / 2;
      if (near.distances[j] >= reach) continue;
      const float gap = 1 - near.distances[j] / reach;
      total += move[j] = kPull * gap * gap;
    }
    stay = 1 / total;
    for (float& chance : move) chance *= stay;
  }

  float stay = 1;
  std::array<float, kNeighbours> move{};
};

// Appends a list of where two steps lead, with weights relative to that of staying twice. A row is
// listed once, in the order met, so the sum does not depend on how the rows are numbered.
void push_walk(const Graph& graph, Neighbours near, Lists& lists) {
  constexpr std::uint32_t kSlots = 1024;
  static_assert(kSlots > 2 * kNeighbours * (kNeighbours + 1));
  std::array<std::int16_t, kSlots> places;
  places.fill(-1);
  const int64_t start = lists.starts.back();
  const auto add = [&](int32_t row, float weight) {
    if (weight == 0) return;
    std::uint32_t slot = (static_cast<std::uint32_t>(row) * 2654435761u >> 16) % kSlots;
    for (; places[slot] >= 0; slot = (slot + 1) % kSlots) {
      if (lists.rows[start + places[slot]] != row) continue;
      lists.values[start + places[slot]] += weight;
      return;
    }
    places[slot] = static_cast<std::int16_t>(std::ssize(lists.rows) - start);
    lists.push(row, weight);
  };

  const Step first(graph, near);
  for (std::size_t j = 0; j < near.rows.size(); ++j) {
    if (first.move[j] == 0) continue;
    const Neighbours further = neighbours_of(graph, near.rows[j]);
    const Step second(graph, further);
    const float weight = first.move[j] / (first.stay * first.stay);
    add(near.rows[j], weight * (first.stay + second.stay));
    for (std::size_t k = 0; k < further.rows.size(); ++k) {
      add(further.rows[k], weight * second.move[k]);
    }
  }
  lists.close();
}

// s, for a query with these neighbours.
float share(const Graph& graph, std::span<const int32_t> rows) {
  float sum = 0;
  for (int32_t row : rows) {
    const Neighbours near = neighbours_of(graph, row);
    sum += near.radius() > 0 ? near.distances.front() / near.radius() : 1;
  }
  const float ratio = sum / static_cast<float>(rows.size());
  return kMostShare * std::clamp((kAlone - ratio) / (kAlone - kPartnered), 0.f, 1.f);
}

class AutoReranker final : public Reranker {
 public:
  explicit AutoReranker(const Collection& collection)
      : table_(collection.device, 2 * collection.rows().width) {}

  int64_t degree() const override { return kNeighbours; }

  void update(const Collection& collection, const Graph& graph) override {
    // The second step reads the radius of a neighbour's neighbour.
    const std::vector<int32_t> rows = graph.touched(stamp_, kNeighbours, 2);
    const Rows from = collection.rows();
    table_.resize(from.count);
    const Rows plain = table_.rows().columns(0, from.width);
    const Rows drawn = table_.rows().columns(from.width, from.width);
    for (int64_t first = 0; first < std::ssize(rows); first += kBlock) {
      const auto some = std::span(rows).subspan(first, std::min(kBlock, std::ssize(rows) - first));
      const Lists selves = single_lists(some);
      Lists walks;
      for (int32_t row : some) push_walk(graph, neighbours_of(graph, row), walks);
      collection.device.combine(from, selves, plain, {.targets = some});
      collection.device.combine(from, selves, drawn, {.targets = some});
      collection.device.combine(from, walks, drawn,
                                {.targets = some, .accumulate = true, .normalise = true});
    }
    if (!rows.empty()) table_.changed(rows);
    stamp_ = graph.stamp();
  }

  std::unique_ptr<Ranking> rank(const Collection& collection, const Graph& graph,
                                Rows queries) const override {
    const Device& device = collection.device;
    const Nearest nearest = collection.nearest(queries, kNeighbours);
    Lists walks, plain_shares, drawn_shares, firsts;
    std::vector<float> bias;
    for (int32_t i = 0; i < queries.count; ++i) {
      const Neighbours near{nearest.rows_of(i), nearest.distances_of(i)};
      const float s = share(graph, near.rows);
      push_walk(graph, near, walks);
      plain_shares.push(i, 1 - s);
      plain_shares.close();
      drawn_shares.push(i, s);
      drawn_shares.close();
      bias.push_back(1 + s * kMargin);
      for (int64_t j = 0; j < nearest.k && near.distances[j] == near.distances[0]; ++j) {
        firsts.push(near.rows[j], (1 - s) * near.distances[0]);
      }
      firsts.close();
    }
    const Matrix drawn(device, queries.count, queries.width);
    device.copy(queries, drawn.rows());
    device.combine(collection.rows(), walks, drawn.rows(), {.accumulate = true, .normalise = true});
    Matrix joined(device, queries.count, 2 * queries.width);
    device.combine(queries, plain_shares, joined.rows().columns(0, queries.width), {});
    device.combine(drawn.rows(), drawn_shares, joined.rows().columns(queries.width, queries.width),
                   {});
    auto ranking = std::make_unique<ScanRanking>(table_, std::move(joined), std::move(bias));
    ranking->corrections = std::move(firsts);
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
