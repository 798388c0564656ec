#include "cuda/scan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <string>

#include "reidsdk/errors.h"
#include "reidsdk/interrupt.h"

namespace reidsdk::cuda {
namespace {

// Past this, a sum of int8 products could overflow.
constexpr int64_t kWidestCoded = 1 << 17;
// A sample of s of the n rows passes about k n / s candidates, and one of those costs about as much
// as bounding this many rows. The sum is least at s = sqrt(this * k * n).
constexpr double kCandidateCost = 256;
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

int64_t Scanner::tile_size(int64_t queries, int64_t bytes) const {
  const int64_t most = std::max<int64_t>(1, budget_.scratch_bytes / std::max<int64_t>(1, bytes));
  const int64_t tiles = std::max<int64_t>(1, (queries + most - 1) / most);
  return (queries + tiles - 1) / tiles;
}

void Scanner::distances(float* to) {
  const int64_t rows = scan_.rows.count, size = tile_size(scan_.queries.count, 4 * rows);
  const auto scores = gpu_.allocate<float>(size * rows);
  for (int64_t first = 0; first < scan_.queries.count; first += size) {
    const Metric metric = tile(first, size);
    const int64_t count = metric.queries.count;
    gpu_.run(ScoreAll{metric, nullptr, count, ScoreAll::kDistances, scores, rows});
    gpu_.download<float>(scores, count * rows, to + first * rows);
  }
}

void Scanner::top_k(int64_t k, int32_t* rows, float* distances) {
  // The sample must have several groups for each neighbour, or its threshold says little.
  const int64_t most = std::min<int64_t>(kSharedKeys, scan_.rows.count / kRowPanel / kWarpPanels);
  if (k > most || scan_.rows.width > kWidestCoded) return top_k_plain({}, k, rows, distances);

  top_k_bounded(k, rows, distances);
  std::vector<int32_t> crowded;
  for (int64_t query = 0; query < scan_.queries.count; ++query) {
    if (rows[query * k] < 0) crowded.push_back(query);
  }
  if (crowded.empty()) return;
  std::vector<int32_t> their_rows(crowded.size() * k);
  std::vector<float> their_distances(crowded.size() * k);
  top_k_plain(crowded, k, their_rows.data(), their_distances.data());
  for (int64_t i = 0; i < std::ssize(crowded); ++i) {
    std::copy_n(&their_rows[i * k], k, rows + crowded[i] * k);
    std::copy_n(&their_distances[i * k], k, distances + crowded[i] * k);
  }
}

void Scanner::top_k_bounded(int64_t k, int32_t* rows, float* distances) {
  const int64_t queries = scan_.queries.count, count = scan_.rows.count, panels = count / kRowPanel;
  const auto best = static_cast<int64_t>(std::sqrt(kCandidateCost * k * count)) / kRowPanel;
  const int64_t groups = std::min(best, panels) / kWarpPanels * kWarpPanels;
  // A few queries can afford more room, and gain more by it: scoring every row costs them nearly
  // what it would cost a full tile.
  const int64_t spare = budget_.spare_candidates * (queries <= 128 ? 16 : 1);
  const int64_t room = std::min(count, kHeadroom * k * panels / groups + spare), stride = k + room;
  const int64_t size = tile_size(queries, sizeof(Key) * (stride + k) + 4 * groups +
                                              CodedQueries::bytes_each(scan_.rows.width));
  const auto minima = gpu_.allocate<float>(size * groups);
  const auto keys = gpu_.allocate<Key>(size * stride);

  for (int64_t first = 0; first < queries; first += size) {
    const Metric metric = tile(first, size);
    const CodedQueries coded(gpu_, metric, *scan_.sketch);
    gpu_.run(Sample{coded.with_rows, groups, minima});
    gpu_.run(Threshold{minima, metric.queries.count, groups, k, coded.thresholds});
    Candidates found{keys + k, stride, coded.counts, static_cast<int32_t>(room)};
    gpu_.run(Filter{coded.with_rows, nullptr, coded.thresholds, found});
    gpu_.run(Rescore{metric, found, k});
    write_nearest({keys, coded.counts, metric.queries.count, stride, k, nullptr, nullptr},
                  rows + first * k, distances + first * k);
  }
}

// The results are those of `chosen` in turn, or of every query if it is empty.
void Scanner::top_k_plain(std::span<const int32_t> chosen, int64_t k, int32_t* rows,
                          float* distances) {
  const int64_t queries = chosen.empty() ? scan_.queries.count : std::ssize(chosen);
  const int64_t all = scan_.rows.count, part = std::max(budget_.part_keys, 8 * k);
  const int64_t size = tile_size(queries, sizeof(Key) * (all + all / part * k + 2 * k));
  const auto numbers = gpu_.upload(chosen);
  const auto scores = gpu_.allocate<Key>(size * all);

  for (int64_t first = 0; first < queries; first += size) {
    const int64_t count = std::min(size, queries - first);
    gpu_.run(ScoreAll{numbers ? tile(0, scan_.queries.count) : tile(first, count),
                      numbers ? numbers + first : nullptr, count, ScoreAll::kKeys, scores, all});
    Array<Key> keys = scores;
    int64_t each = all;
    while (each >= 2 * part || (k > kSharedKeys && each > k)) {
      const int64_t parts = std::max<int64_t>(1, each / part);
      const auto fewer = gpu_.allocate<Key>(count * parts * k);
      gpu_.run(Narrow{keys, count, each, parts, k, fewer});
      keys = fewer, each = parts * k;
    }
    write_nearest({keys, nullptr, count, each, k, nullptr, nullptr}, rows + first * k,
                  distances + first * k);
  }
}

void Scanner::write_nearest(Select job, int32_t* rows, float* distances) {
  const int64_t count = job.queries * job.k;
  const auto their_rows = gpu_.allocate<int32_t>(count);
  const auto their_distances = gpu_.allocate<float>(count);
  job.rows = their_rows, job.distances = their_distances;
  gpu_.run(job);
  gpu_.copy(job.rows, count, rows);
  gpu_.download(job.distances, count, distances);
}

Lists Scanner::within(std::span<const float> limits) {
  if (scan_.rows.width > kWidestCoded) {
    throw InputError("rows of " + std::to_string(scan_.rows.width) + " values are too wide for a " +
                     "neighbour graph on a GPU; the limit is " + std::to_string(kWidestCoded));
  }
  Lists lists;
  if (scan_.rows.count == 0) lists.starts.resize(scan_.queries.count + 1);
  const auto row_limits = gpu_.upload(limits);
  int64_t room = std::min(scan_.rows.count, budget_.spare_candidates);
  while (lists.count() < scan_.queries.count) {
    const int64_t bytes = 2 * sizeof(Key) * room + CodedQueries::bytes_each(scan_.rows.width);
    const Metric metric = tile(lists.count(), tile_size(scan_.queries.count, bytes));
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
