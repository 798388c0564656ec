#include "reidsdk/index.h"

#include <atomic>
#include <cmath>
#include <list>
#include <string>

#include "core/gate.h"
#include "core/ranking.h"
#include "cpu/threads.h"

namespace reidsdk {

struct Index::State {
  // Each kept re-ranker holds up to two more copies of the vectors.
  static constexpr std::size_t kKeptRerankers = 2;

  // About how long an add or a removal waits for a graph that is being built.
  static constexpr double kStintSeconds = 0.01, kStintGrowth = 1.25;
  static constexpr int64_t kNotBegun = INT64_MAX;

  struct Kept {
    Rerank settings;
    std::unique_ptr<Reranker> reranker;
    int64_t version = -1;
  };

  // While one lives, the rows and its re-ranker are current and stay as they are.
  struct Reading {
    Reading(State& state, const Rerank& rerank) : visit(&state) {
      if (rerank.index() && !state.cosine) {
        throw InputError("re-ranking needs a cosine index, and this one is Euclidean");
      }
      if (!rerank.index() || std::holds_alternative<Auto>(rerank)) {
        rows = state.share_rows();
        return;
      }
      const Gate::Turn turn = state.graph_gate.turn();
      reranker = &state.bring_up_to_date(rerank, turn, rows);
      graph = state.graph_gate.share(turn);
    }

    Visit visit;
    Gate::Shared rows, graph;
    const Reranker* reranker = nullptr;
  };

  struct Queries {
    Matrix vectors;
    std::vector<double> norms;
  };

  State(int64_t dimension, const IndexOptions& options, int threads)
      : cosine(options.metric == Metric::kCosine),
        device(options.gpu < 0 ? cpu_device(threads) : cuda_device(options.gpu, threads)),
        collection(*device, dimension, threads) {}

  template <class Change>
  auto write(Change change) {
    const Visit visit(this);
    const Gate::Alone alone = rows_gate.clear(rows_gate.turn());
    return change();
  }

  // `fill` writes the rows and returns their norms. The result is the first one's number.
  int64_t append(int64_t count, const std::function<std::vector<double>(Rows)>& fill) {
    const int64_t first = rows;
    collection.append(count, [&](Rows to) {
      const std::vector<double> added = fill(to);
      if (cosine) return;
      norms.resize(first);
      norms.insert(norms.end(), added.begin(), added.end());
    });
    rows += count;
    size += count;
    return first;
  }

  Gate::Shared share_rows() { return rows_gate.share(rows_gate.turn()); }

  // Works in stints, and lets go of the rows after each. It returns with a share of them `held`.
  const Reranker& bring_up_to_date(const Rerank& rerank, const Gate::Turn& turn,
                                   Gate::Shared& held) {
    const auto found = std::ranges::find(kept, rerank, &Kept::settings);
    if (found != kept.end()) {
      kept.splice(kept.begin(), kept, found);
      held = share_rows();
      if (is_current(*found)) return *found->reranker;
      held.unlock();
    }
    // Re-ranked searches end before the rows are taken, so that no writer waits for them here.
    graph_gate.clear(turn);
    if (found == kept.end()) {
      const auto make = [&](const auto& settings) -> std::unique_ptr<Reranker> {
        if constexpr (requires { make_reranker(settings, collection); }) {
          return make_reranker(settings, collection);
        }
        return nullptr;
      };
      kept.push_front({rerank, std::visit(make, rerank)});
      if (kept.size() > kKeptRerankers) kept.pop_back();
    }
    Kept& own = kept.front();
    own.version = -1;  // in case the work is interrupted
    double seconds = kStintSeconds;
    bool sealed = false;
    for (int64_t least_left = kNotBegun;; held.unlock()) {
      held = share_rows();
      const int64_t version = collection.version, left = work(*own.reranker, Stint(seconds), turn);
      if (left) {
        // Writers that outpace the work have to wait longer, or it would never end.
        if (left >= least_left) seconds *= kStintGrowth;
        least_left = std::min(least_left, left);
        continue;
      }
      // After long work the sealing is long too. Changes made meanwhile are sealed under the lock.
      const bool aside = least_left != kNotBegun && !std::exchange(sealed, true);
      if (aside) held.unlock();
      own.reranker->seal();
      own.version = version;
      if (aside) held = share_rows();
      if (is_current(own)) return *own.reranker;
    }
  }

  bool is_current(const Kept& one) const {
    return one.version == collection.version && graph.current(collection, one.reranker->degree());
  }

  // Returns a number that falls as the work goes on, to 0.
  int64_t work(Reranker& reranker, const Stint& stint, const Gate::Turn& turn) {
    const Gate::Alone alone = graph_gate.clear(turn);
    const int64_t left = graph.repair(collection, reranker.degree(), stint);
    return left ? kMaxRows + left : reranker.update(collection, graph, stint);
  }

  void check_shape(Vectors vectors, const char* noun) const {
    if (vectors.rows < 0 || (vectors.rows && !vectors.data)) {
      throw InputError(std::string("the ") + noun + " have no data");
    }
    if (vectors.dimension != collection.dimension) {
      throw InputError(std::string("the ") + noun + " have " + std::to_string(vectors.dimension) +
                       " dimensions and the index has " + std::to_string(collection.dimension) +
                       "; embed both with the same model");
    }
  }

  Queries load(Vectors queries) const {
    check_shape(queries, "queries");
    Matrix vectors(*device, queries.rows, queries.dimension);
    std::vector<double> lengths = load_checked(*device, queries, cosine, vectors.rows(), "query");
    return {std::move(vectors), std::move(lengths)};
  }

  std::unique_ptr<Ranking> rank(const Reading& reading, const Rerank& rerank,
                                const Matrix& queries) const {
    if (std::holds_alternative<Auto>(rerank)) return rank_by_auto(collection, queries.rows());
    if (reading.reranker) return reading.reranker->rank(collection, graph, queries.rows());
    auto ranking = std::make_unique<ScanRanking>(collection, queries.rows());
    if (!cosine) ranking->scan.form = Scan::kEuclidean;
    return ranking;
  }

  // The cosine of each query from `first` on with each of its k `found` rows.
  void write_cosines(const Queries& queries, int64_t first, int64_t k,
                     std::span<const int32_t> found, float* to) const {
    const Rows some = queries.vectors.rows().slice(first, std::ssize(found) / k);
    const Lists lists = products_with(*device, some, collection.rows(), found, k);
    std::fill_n(to, found.size(), -INFINITY);
    for (int64_t i = 0; i < lists.count(); ++i) {
      float* place = to + i * k;
      for (int64_t j = lists.starts[i]; j < lists.starts[i + 1]; ++j) {
        float value = lists.values[j];
        if (!cosine)
          value = static_cast<float>(value / queries.norms[first + i] / norms[lists.rows[j]]);
        *place++ = 1 - cosine_distance(value);  // rounded as without re-ranking
      }
    }
  }

  // Fills `block` with the distances of the queries from `first` on. No ranking means no live row.
  void fill(const Ranking* ranking, int64_t first, const Array<float>& block) const {
    if (ranking) ranking->distances(first, block.rows, block.values.get());
    if (collection.live_count == block.columns) return;
    std::vector<int32_t> removed = row_range(0, block.columns);
    std::erase_if(removed, [&](int32_t row) { return collection.live.has(row); });
    for (int64_t i = 0; i < block.rows; ++i) {
      for (int32_t row : removed) block[i][row] = INFINITY;
    }
  }

  std::vector<int32_t> checked_rows(std::span<const int64_t> numbers, bool must_be_live) const {
    for (int64_t row : numbers) {
      if (row < 0 || row >= collection.rows().count) {
        throw InputError("there is no row " + std::to_string(row) + " in an index of " +
                         std::to_string(collection.rows().count) + " rows");
      }
      if (must_be_live && !collection.live.has(row)) {
        throw InputError("row " + std::to_string(row) + " has been removed already");
      }
    }
    return {numbers.begin(), numbers.end()};
  }

  const bool cosine;
  const std::unique_ptr<Device> device;
  Collection collection;
  std::vector<double> norms;  // of a Euclidean index's rows
  Graph graph;
  std::list<Kept> kept;  // the last used first

  // The order is graph_gate's turn, then rows_gate, then graph_gate. The turn alone guards `kept`.
  Gate rows_gate, graph_gate;
  std::atomic<int64_t> size{0}, rows{0};
};

Index::Index(int64_t dimension, IndexOptions options) {
  if (dimension < 1 || dimension > kMaxDimension) {
    throw InputError("vectors must have 1 to " + std::to_string(kMaxDimension) +
                     " dimensions, not " + std::to_string(dimension));
  }
  state_ = std::make_unique<State>(dimension, options, resolve_threads(options.threads));
}

Index::~Index() = default;
Index::Index(Index&&) noexcept = default;
Index& Index::operator=(Index&&) noexcept = default;

int64_t Index::dimension() const { return state_->collection.dimension; }
int Index::threads() const { return state_->collection.threads; }
int64_t Index::size() const { return state_->size; }
int64_t Index::rows() const { return state_->rows; }

int64_t Index::add(Vectors vectors) {
  State& s = *state_;
  s.check_shape(vectors, "vectors");
  return s.write([&] {
    return s.append(vectors.rows,
                    [&](Rows to) { return load_checked(*s.device, vectors, s.cosine, to, "row"); });
  });
}

void Index::restore_rows(Vectors stored) {
  State& s = *state_;
  s.check_shape(stored, "vectors");
  s.write([&] {
    std::vector<int32_t> removed;
    s.append(stored.rows, [&](Rows to) {
      std::vector<double> norms = s.device->load(stored, false, to);
      for (int64_t i = 0; i < stored.rows; ++i) {
        const double norm = norms[i] = std::sqrt(norms[i]);
        if (norm == 0) {
          removed.push_back(static_cast<int32_t>(s.rows + i));
        } else if (s.cosine ? !(std::abs(norm - 1) < 1e-5) : !is_squarable(norm)) {
          throw InputError("row " + std::to_string(i) + " is not as an index stores it; use add");
        }
      }
      return norms;
    });
    s.collection.remove(removed);
    s.size = s.collection.live_count;
  });
}

void Index::reserve(int64_t rows) {
  state_->write([&] { state_->collection.table.reserve(rows); });
}

void Index::remove(std::span<const int64_t> rows) {
  State& s = *state_;
  s.write([&] {
    std::vector<int32_t> unique = s.checked_rows(rows, true);
    std::ranges::sort(unique);
    unique.erase(std::unique(unique.begin(), unique.end()), unique.end());
    s.collection.remove(unique);
    s.size = s.collection.live_count;
  });
}

Array<float> Index::vectors(std::span<const int64_t> rows) const {
  State& s = *state_;
  const State::Reading reading(s, {});
  const Matrix gathered = gather(*s.device, s.collection.rows(), s.checked_rows(rows, false));
  Array<float> values = new_array<float>(std::ssize(rows), dimension());
  if (values.rows) s.device->store(gathered.rows(), values.columns, values.values.get());
  return values;
}

void Index::prepare(const Rerank& rerank) const { const State::Reading reading(*state_, rerank); }

Matches Index::search(Vectors from, int64_t k, const Rerank& rerank,
                      std::optional<std::span<const bool>> allow,
                      const SearchOptions& options) const {
  State& s = *state_;
  if (k < 1) throw InputError("k must be at least 1, not " + std::to_string(k));
  if (options.threshold && !s.cosine) {
    throw InputError("a threshold is a cosine, and this index is Euclidean");
  }
  if (options.threshold && std::isnan(*options.threshold)) {
    throw InputError("the threshold must be a cosine, not NaN");
  }
  const State::Queries queries = s.load(from);
  const State::Reading reading(s, rerank);
  const auto groups = options.groups.value_or(std::span<const int32_t>());
  const bool restricted = allow || (options.groups && std::ssize(groups) < s.rows);
  RowSet chosen;
  if (restricted) chosen = s.collection.live;
  if (allow) chosen.intersect(*allow);
  if (options.groups) chosen.cut(std::ssize(groups));
  k = std::min(k, restricted ? chosen.count() : s.collection.live_count);

  const int64_t count = from.rows;
  require_memory(24.0 * static_cast<double>(count) * static_cast<double>(k), "the result");
  const Matches matches{new_array<int64_t>(count, k), new_array<float>(count, k),
                        new_array<float>(count, k)};
  if (!count || !k) return matches;
  const auto keep = [&](int64_t first, std::span<int32_t> rows, std::span<float> distances) {
    std::ranges::copy(rows, matches.indices[first].data());
    std::ranges::copy(distances, matches.distances[first].data());
    float* similarities = matches.similarities[first].data();
    if (s.cosine && !rerank.index()) {
      std::ranges::transform(distances, similarities, [](float d) { return 1 - d; });
    } else {
      s.write_cosines(queries, first, k, rows, similarities);
    }
  };
  s.rank(reading, rerank, queries.vectors)
      ->top_k({k, restricted ? chosen : s.collection.live, groups,
               options.threshold.value_or(-INFINITY)},
              keep);
  return matches;
}

Array<float> Index::distances(Vectors from, const Rerank& rerank) const {
  State& s = *state_;
  require_memory(4.0 * static_cast<double>(from.rows) * static_cast<double>(rows()), "the result");
  const State::Queries queries = s.load(from);
  const State::Reading reading(s, rerank);
  Array<float> all = new_array<float>(from.rows, s.rows);
  s.fill((from.rows && s.size ? s.rank(reading, rerank, queries.vectors) : nullptr).get(), 0, all);
  return all;
}

void Index::visit_distances(Vectors from, const Rerank& rerank,
                            const std::function<void(int64_t, const Array<float>&)>& visit) const {
  State& s = *state_;
  const State::Queries queries = s.load(from);
  const State::Reading reading(s, rerank);
  const auto ranking = from.rows && s.size ? s.rank(reading, rerank, queries.vectors) : nullptr;
  Array<float> block = new_array<float>(block_of_queries(from.rows, s.rows), s.rows);
  for (int64_t first = 0; first < from.rows; first += block.rows) {
    block.rows = std::min(block.rows, from.rows - first);
    s.fill(ranking.get(), first, block);
    visit(first, block);
  }
}

Array<int32_t> Index::graph() const {
  const State::Reading reading(*state_, {});
  const Gate::Shared graph = state_->graph_gate.glance();
  return state_->graph.saved(state_->collection);
}

void Index::restore_graph(const int32_t* neighbours, int64_t rows, int64_t columns) {
  State& s = *state_;
  if (!s.cosine) throw InputError("only a cosine index has a graph, and this one is Euclidean");
  s.write([&] { s.graph.restore(s.collection, neighbours, rows, columns); });
}

}  // namespace reidsdk
