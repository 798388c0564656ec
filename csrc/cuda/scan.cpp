#include "cuda/scan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "reidsdk/index.h"
#include "reidsdk/interrupt.h"

namespace reidsdk::cuda {
namespace {

// No sum of int8 products overflows, even in the double-width rows of a re-ranker.
static_assert(2 * kMaxDimension * 127 * 127 <= INT32_MAX);

// A sample of s of the n rows passes about k n / s candidates, and one of those costs about as much
// as bounding this many rows. The sum is least at s = sqrt(this * k * n).
constexpr double kCandidateCost = 128;
// How many times that number there is room for: samples err, and bounds are loose.
constexpr int64_t kHeadroom = 16;

}  // namespace

struct Scanner::CodedQueries {
  static int64_t bytes_each(int64_t width) {
    return code_words(1, width) * 4 + sizeof(QueryTerms) + sizeof(float) + sizeof(int32_t);
  }

  CodedQueries(Gpu& gpu, const Metric& metric, const Sketch& sketch)
      : codes(gpu.allocate<std::uint32_t>(
            code_words(round_up(metric.queries.count, kQueryPanel), metric.queries.width))),
        terms(gpu.allocate<QueryTerms>(metric.queries.count)),
        thresholds(gpu.allocate<float>(metric.queries.count)),
        counts(gpu.allocate<int32_t>(metric.queries.count)) {
    const auto& rows = static_cast<const CodedRows&>(sketch);
    gpu.run(CodeQueries{metric, rows.centre(), codes, terms, thresholds, counts});
    with_rows = {metric, codes, terms, rows.codes(), rows.terms()};
  }

  Array<std::uint32_t> codes;
  Array<QueryTerms> terms;
  Array<float> thresholds;
  Array<int32_t> counts;
  Coded with_rows;
};

// A tile's results, which the GPU writes straight to the host.
struct Scanner::Nearest : Pinned {
  Nearest(Gpu& gpu, const Metric& tile, Select job)
      : Pinned(gpu, 8 * job.queries * job.k),
        metric(tile),
        rows(as<int32_t>(), job.queries * job.k),
        distances(as<float>() + rows.size(), rows.size()) {
    job.rows = rows.data(), job.distances = distances.data();
    gpu.run(job);
    gpu.set(used);
  }

  const Metric metric;
  const std::span<int32_t> rows;
  const std::span<float> distances;
};

struct Scanner::Plan {
  int64_t k;
  int64_t part, plain_size;  // the keys of a block and the queries of a tile, with no bound
  int64_t size;              // the queries of a tile
  int64_t groups = 0;        // of the sample; none if no bound is used
  int64_t room = 0;          // for each query's candidates
};

Scanner::Scanner(Gpu& gpu, const Budget& budget, const Scan& scan)
    : current_(gpu.number),
      gpu_(gpu),
      budget_(budget),
      scan_(scan),
      query_bias_(gpu.upload(scan.query_bias)),
      row_bias_(gpu.upload(scan.row_bias)),
      allowed_(gpu.upload(scan.allowed)) {}

Metric Scanner::tile(int64_t first, int64_t count) const {
  InterruptScope::poll();
  return {scan_.queries.slice(first, std::min(count, scan_.queries.count - first)),
          scan_.rows,
          scan_.form == Scan::kEuclidean,
          query_bias_ ? query_bias_ + first : nullptr,
          row_bias_,
          allowed_};
}

int64_t Scanner::tile_size(int64_t bytes, int64_t most) const {
  most = std::max<int64_t>(1, std::min(most, budget_.scratch_bytes / std::max<int64_t>(1, bytes)));
  const int64_t tiles = std::max<int64_t>(1, (scan_.queries.count + most - 1) / most);
  return (scan_.queries.count + tiles - 1) / tiles;
}

void Scanner::distances(float* to) {
  const int64_t rows = scan_.rows.count, size = tile_size(4 * rows);
  const auto scores = gpu_.allocate<float>(size * rows);
  for (int64_t first = 0; first < scan_.queries.count; first += size) {
    const Metric metric = tile(first, size);
    const int64_t count = metric.queries.count;
    gpu_.run(ScoreAll{metric, nullptr, count, ScoreAll::kDistances, scores, rows});
    gpu_.receive(scores, count * rows, to + first * rows, budget_.threads);
  }
}

Scanner::Plan Scanner::plan(int64_t k) const {
  const int64_t count = scan_.rows.count, panels = count / kRowPanel;
  // Nothing overlaps the host's work on the last tile, so tiles with many results are kept short,
  // though not so short that the GPU idles.
  const int64_t most = std::max(200'000 / k, std::min<int64_t>(512, 2'000'000 / k));
  const int64_t part = std::max(budget_.part_keys, 8 * k);
  const int64_t plain_size = tile_size(sizeof(Key) * (count + count / part * k + k), most);
  // The sample must have several groups for each neighbour, or its threshold says little.
  if (k > std::min<int64_t>(kSharedKeys, panels / kWarpPanels)) {
    return {k, part, plain_size, plain_size};
  }
  const auto best = static_cast<int64_t>(std::sqrt(kCandidateCost * k * count)) / kRowPanel;
  const int64_t groups = std::min(best, panels) / kWarpPanels * kWarpPanels;
  // A few queries can afford more room, and gain more by it: scoring every row costs them nearly
  // what it would cost a full tile.
  const int64_t spare = budget_.spare_candidates * (scan_.queries.count <= 128 ? 16 : 1);
  const int64_t room = std::min(count, kHeadroom * k * panels / groups + spare);
  const int64_t bytes =
      sizeof(Key) * (k + room) + 4 * groups + CodedQueries::bytes_each(scan_.rows.width);
  return {k, part, plain_size, tile_size(bytes, most), groups, room};
}

void Scanner::top_k(int64_t k, const Deliver& deliver) {
  const Plan how = plan(k);
  const auto queue = [&](int64_t first) -> std::unique_ptr<Nearest> {
    if (first >= scan_.queries.count) return nullptr;
    const Metric metric = tile(first, how.size);
    return how.groups ? queue_bounded(metric, how) : queue_plain(metric, {}, how);
  };
  std::unique_ptr<Nearest> next = queue(0);
  for (int64_t first = 0; next; first += how.size) {
    const std::unique_ptr<Nearest> nearest = std::exchange(next, queue(first + how.size));
    finish(*nearest, how);
    deliver(first, nearest->rows, nearest->distances);
  }
}

std::unique_ptr<Scanner::Nearest> Scanner::queue_bounded(const Metric& metric, const Plan& plan) {
  const int64_t count = metric.queries.count, k = plan.k, stride = k + plan.room;
  const CodedQueries coded(gpu_, metric, *scan_.sketch);
  const auto minima = gpu_.allocate<float>(count * plan.groups);
  const auto keys = gpu_.allocate<Key>(count * stride);
  const Candidates found{keys + k, stride, coded.counts, static_cast<int32_t>(plan.room)};
  gpu_.run(Sample{coded.with_rows, plan.groups, minima});
  gpu_.run(Threshold{minima, count, plan.groups, k, coded.thresholds});
  gpu_.run(Filter{coded.with_rows, nullptr, coded.thresholds, found});
  gpu_.run(Rescore{metric, found, k});
  return std::make_unique<Nearest>(gpu_, metric, Select{keys, coded.counts, count, stride, k});
}

std::unique_ptr<Scanner::Nearest> Scanner::queue_plain(const Metric& metric,
                                                       std::span<const int32_t> chosen,
                                                       const Plan& plan) {
  const int64_t count = chosen.empty() ? metric.queries.count : std::ssize(chosen), k = plan.k;
  int64_t each = metric.rows.count;
  Array<Key> keys = gpu_.allocate<Key>(count * each);
  gpu_.run(ScoreAll{metric, gpu_.upload(chosen), count, ScoreAll::kKeys, keys, each});
  while (each >= 2 * plan.part || (k > kSharedKeys && each > k)) {
    const int64_t parts = std::max<int64_t>(1, each / plan.part);
    const auto fewer = gpu_.allocate<Key>(count * parts * k);
    gpu_.run(Narrow{keys, count, each, parts, k, fewer});
    keys = fewer, each = parts * k;
  }
  return std::make_unique<Nearest>(gpu_, metric, Select{keys, nullptr, count, each, k});
}

// Waits for the tile, and answers the queries that had too many candidates.
void Scanner::finish(const Nearest& nearest, const Plan& plan) {
  nearest.used.wait();
  const int64_t k = plan.k;
  std::vector<int32_t> crowded;
  for (int32_t query = 0; query < nearest.metric.queries.count; ++query) {
    if (nearest.rows[query * k] < 0) crowded.push_back(query);
  }
  for (std::span<const int32_t> left = crowded; !left.empty();) {
    InterruptScope::poll();
    const auto some = left.first(std::min<int64_t>(plan.plain_size, std::ssize(left)));
    const std::unique_ptr<Nearest> theirs = queue_plain(nearest.metric, some, plan);
    theirs->used.wait();
    for (int64_t i = 0; i < std::ssize(some); ++i) {
      std::copy_n(&theirs->rows[i * k], k, &nearest.rows[some[i] * k]);
      std::copy_n(&theirs->distances[i * k], k, &nearest.distances[some[i] * k]);
    }
    left = left.subspan(some.size());
  }
}

Lists Scanner::within(std::span<const float> limits) {
  Lists lists;
  if (scan_.rows.count == 0) lists.starts.resize(scan_.queries.count + 1);
  const auto row_limits = gpu_.upload(limits);
  int64_t room = std::min(scan_.rows.count, budget_.spare_candidates);
  while (lists.count() < scan_.queries.count) {
    const int64_t bytes = 2 * sizeof(Key) * room + CodedQueries::bytes_each(scan_.rows.width);
    const Metric metric = tile(lists.count(), tile_size(bytes));
    const int64_t count = metric.queries.count;
    const CodedQueries coded(gpu_, metric, *scan_.sketch);
    const auto keys = gpu_.allocate<Key>(count * room);
    const Candidates found{keys, room, coded.counts, static_cast<int32_t>(room)};
    gpu_.run(Filter{coded.with_rows, row_limits, coded.thresholds, found});
    std::vector<int32_t> counts(count);
    gpu_.download(found.counts, count, counts.data());
    if (const int64_t most = std::ranges::max(counts); most > room) {
      room = std::min(scan_.rows.count, 2 * most);
      continue;
    }

    std::vector<int64_t> starts{0};
    for (const int32_t own : counts) starts.push_back(starts.back() + own);
    std::vector<Key> exact(starts.back());
    const auto scored = gpu_.allocate<Key>(starts.back());
    gpu_.run(ScoreCandidates{metric, found, gpu_.upload(starts), scored});
    gpu_.download<Key>(scored, starts.back(), exact.data());
    for (int64_t query = 0; query < count; ++query) {
      for (const Key key : std::span(exact).subspan(starts[query], counts[query])) {
        const auto row = static_cast<int32_t>(key);
        const auto distance = std::bit_cast<float>(static_cast<std::uint32_t>(key >> 32));
        if (distance < limits[row]) lists.push(row, distance);
      }
      lists.close();
    }
  }
  return lists;
}

}  // namespace reidsdk::cuda
