#include "cpu/scan.h"

#include <mutex>
#include <utility>

#include "cpu/collector.h"
#include "cpu/lone.h"
#include "cpu/threads.h"
#include "reidsdk/interrupt.h"

namespace reidsdk::cpu {
namespace {

constexpr int64_t kTiles = 12;  // a multiple of every level's tile of queries
constexpr int64_t kBlockQueries =
    16 * kTiles;  // whose codes stay in the second cache with a stripe
constexpr int64_t kBlockResults =
    400'000;                            // at most, so that a block's candidates stay in the last
constexpr int64_t kReadingQueries = 4;  // reading a row costs about as much as this many queries do
// Choosing among a pair's results costs about as much as this many more columns do.
constexpr int64_t kBoundOverhead = 96, kDenseOverhead = 64;

// The rows after which the bound is judged: enough for the threshold to settle, and so at least
// kWindowPerResult for each result.
constexpr int64_t kWindow = 16'384, kWindowPerResult = 32;
// After the bound fails, the product takes this many times the rows so far before it is tried
// again.
constexpr int64_t kRetryGrowth = 3;
// With fewer rows than this for each result, and kSpareRows, a bound cannot save much. It can
// sooner for one or two queries, whose product is bound by memory.
constexpr int64_t kRowsPerResult = 10, kRowsPerResultAlone = 3, kSpareRows = 32;
// A list with more than this for each result, and kCrowd, is scored now rather than held.
constexpr int64_t kCrowdPerResult = 4, kCrowd = 128;
// In a large product a pair costs about this share of what it does when scored alone, and for each
// query fewer a further share of kReadingShare. The pilots must do better, to leave a margin.
constexpr double kProductShare = 0.25, kReadingShare = 0.5, kPilotShare = 0.2;
constexpr int64_t kLeastPilotedTiles = 3;  // with fewer, going ahead saves too little
// Held candidates are scored this many values of rows at a time, which the second cache holds.
constexpr int64_t kScoredValues = 256 << 10, kLeastScoredRows = 128;

constexpr int64_t divide_up(int64_t value, int64_t by) { return (value + by - 1) / by; }

// Cuts a scan by queries, and by rows too where queries are too few to occupy the threads.
struct Pieces {
  Pieces(const Scan& scan, int available, double nanoseconds_per_pair, int64_t most_queries)
      : queries(scan.queries.count), rows(scan.rows.count) {
    threads = threads_worth(
        static_cast<double>(queries + kReadingQueries) * rows * nanoseconds_per_pair, available);
    blocks = divide_up(queries, most_queries);
    if (queries >= 2 * kTiles * threads) blocks = round_up(blocks, threads);
    block = std::min(round_up(divide_up(queries, blocks), kTiles), most_queries);
    blocks = divide_up(queries, block);
    range = round_up(divide_up(rows, divide_up(threads, blocks)), kPanel);
    ranges = divide_up(rows, range);
  }

  void run(const std::function<void(Piece)>& task) const {
    parallel_for(blocks * ranges, threads, [&](int64_t i) {
      const int64_t query = i / ranges * block, begin = i % ranges * range;
      task({query, std::min(block, queries - query), begin, std::min(begin + range, rows)});
    });
  }

  int64_t queries, rows, block, blocks, range, ranges;
  int threads;
};

using Offers =
    std::vector<std::vector<Entry>>;  // for each query, rows that are within their limits

// Gathers the offers of all the Pieces.
class AllOffers {
 public:
  explicit AllOffers(int64_t queries) : offers_(queries) {}

  void add(Piece piece, const Offers& some) {
    const std::lock_guard lock(merging_);
    for (std::size_t i = 0; i < some.size(); ++i) {
      offers_[piece.query + i].insert(offers_[piece.query + i].end(), some[i].begin(),
                                      some[i].end());
    }
  }

  Lists lists() const {
    Lists lists;
    for (const auto& entries : offers_) {
      for (Entry entry : entries) lists.push(row_of(entry), key_of(entry));
      lists.close();
    }
    return lists;
  }

 private:
  Offers offers_;
  std::mutex merging_;
};

// Each query's best k in one Piece, found a window of rows at a time.
//
// Candidates are held unscored for as long as they are few, since later rows may rule them out. If
// the bound leaves too much of a window, the float32 product takes it instead, and ever longer runs
// of rows after it. One tile of queries goes ahead to find that out cheaply.
class TopK {
 public:
  TopK(const Kernels& kernels, const Scan& scan, Piece piece, int64_t k,
       std::span<const float> limits)
      : offers(limits.empty() ? 0 : piece.queries),
        scan_(scan),
        limits_(limits),
        piece_(piece),
        k_(k),
        pilots_(piece.queries > kLeastPilotedTiles * kernels.tile ? kernels.tile : piece.queries),
        sweep_(kernels, scan, piece, limits, 3 * k + kSpareRows, INFINITY),
        collector_(kernels, scan, k),
        tidy_at_(piece.queries, 2 * k),
        before_(offers.size()) {}

  template <class Found>
  void run(Found found) {
    const int64_t window = round_up(std::max(kWindow, kWindowPerResult * k_), kPanel);
    const int64_t per_result = piece_.queries <= 2 ? kRowsPerResultAlone : kRowsPerResult;
    const bool few_rows = piece_.end - piece_.begin < per_result * k_ + kSpareRows;
    bool trusted = false;
    for (int64_t begin = piece_.begin, end; begin < piece_.end; begin = end) {
      end = std::min(begin + window, piece_.end);
      // The pilots' own pass costs a second reading, so they go ahead only while there is doubt.
      const int64_t ahead = trusted ? 0 : pilots_;
      trusted =
          !few_rows && bound(begin, end, 0, ahead) && bound(begin, end, ahead, piece_.queries);
      if (trusted) {
        score_held(end);
      } else {
        end = std::min(end + kRetryGrowth * (end - piece_.begin), piece_.end);
        multiply(begin, end);
      }
    }
    for (int64_t i = 0; i < piece_.queries; ++i) found(piece_.query + i, settle(i));
  }

  Offers offers;

 private:
  // Sweeps a stripe for some queries, and passes on its rows that are within their limits.
  template <class Step>
  void offering(int64_t first, int64_t last, Step step) {
    if (offers.empty()) return step();
    for (int64_t i = first; i < last; ++i) before_[i] = sweep_.lists[i].count;
    step();
    for (int64_t i = first; i < last; ++i) {
      if (sweep_.lists[i].count == before_[i]) continue;
      collector_.offer(piece_.query + i, sweep_.lists[i], before_[i], limits_, offers[i]);
    }
  }

  std::span<const Entry> settle(int64_t i) {
    tidy_at_[i] = 2 * k_;
    return collector_.settle(piece_.query + i, sweep_.lists[i]);
  }

  bool crowded(const Candidates& list) const { return list.count > kCrowdPerResult * k_ + kCrowd; }

  // Bounds the rows for some queries. Returns whether what is left is worth scoring row by row.
  bool bound(int64_t begin, int64_t end, int64_t first, int64_t last) {
    for (int64_t from = begin, to; from < end && first < last; from = to) {
      // Short first stripes give a threshold before many rows have been admitted.
      const int64_t length = round_up(std::max(2 * k_ + kPanel, from - piece_.begin), kPanel);
      to = std::min(from + std::min(length, sweep_.stripe), end);
      offering(first, last, [&] { sweep_.bound(from, to, first, last); });
      for (int64_t i = first; i < last && to < end; ++i) {
        Candidates& list = sweep_.lists[i];
        if (list.count < tidy_at_[i]) continue;
        collector_.tighten(list);
        if (crowded(list)) collector_.sharpen(piece_.query + i, list);
        tidy_at_[i] = list.count + std::max(k_, list.count / 2) + (crowded(list) ? list.count : 0);
      }
      if (last - first > 1) InterruptScope::poll();
    }
    int64_t left = 0;
    for (int64_t i = first; i < last; ++i) {
      Candidates& list = sweep_.lists[i];
      if (end == piece_.end || crowded(list)) collector_.sharpen(piece_.query + i, list);
      if (crowded(list)) left += list.count - k_;
    }
    InterruptScope::poll();
    const double worthwhile =
        last < piece_.queries ? kPilotShare : kProductShare + kReadingShare / piece_.queries;
    return static_cast<double>(left) <= worthwhile * (last - first) * (end - begin);
  }

  // Scores and settles the crowded lists, a cache's worth of rows for every query at a time.
  void score_held(int64_t end) {
    std::vector<std::pair<int64_t, int64_t>> due;  // a query, and how much of its list is done
    int64_t entries = 0;
    for (int64_t i = 0; i < piece_.queries; ++i) {
      if (!crowded(sweep_.lists[i])) continue;
      due.emplace_back(i, 0);
      entries += sweep_.lists[i].count;
    }
    if (due.empty()) return;
    const int64_t step = std::max(kLeastScoredRows, kScoredValues / scan_.rows.width);
    for (int64_t limit = std::max(piece_.begin, end - entries); (limit += step) < end;) {
      for (auto& [i, done] : due) {
        Candidates& list = sweep_.lists[i];
        const int64_t first = done;
        while (done < list.count && list.rows[done] < limit) ++done;
        if (done > first) collector_.score(piece_.query + i, list, first, done);
      }
    }
    for (const auto& [i, done] : due) settle(i);
  }

  void multiply(int64_t begin, int64_t end) {
    for (int64_t i = 0; i < piece_.queries; ++i) {
      Candidates& list = sweep_.lists[i];
      while (list.count && list.rows[list.count - 1] >= begin) --list.count;
      tidy_at_[i] = 2 * k_;
    }
    for (auto& own : offers) {
      while (!own.empty() && row_of(own.back()) >= begin) own.pop_back();
    }
    for (int64_t from = begin; from < end; from += sweep_.stripe) {
      offering(0, piece_.queries, [&] { sweep_.score(from, std::min(from + sweep_.stripe, end)); });
      for (int64_t i = 0; i < piece_.queries; ++i) {
        Candidates& list = sweep_.lists[i];
        if (list.count < 2 * k_) continue;
        collector_.tighten(list);
        if (2 * list.count > 3 * k_ + 8) settle(i);  // only that can break ties
      }
      InterruptScope::poll();
    }
  }

  const Scan& scan_;
  const std::span<const float> limits_;
  const Piece piece_;
  const int64_t k_, pilots_;
  Sweep sweep_;
  Collector collector_;
  std::vector<int64_t> tidy_at_;  // the count at which each list is next tightened
  std::vector<int64_t> before_;   // each list's count before the stripe
};

double bound_nanoseconds(const Scan& scan) {
  return kBoundNanoseconds * (sketch_of(scan).columns() + kBoundOverhead);
}
double dense_nanoseconds(const Scan& scan) {
  return kDenseNanoseconds * (scan.rows.width + kDenseOverhead);
}

}  // namespace

void Scanner::distances(float* to) const {
  const int64_t stride = scan_.rows.count;
  if (!scan_.queries.count || !stride) return;
  Pieces(scan_, threads_, dense_nanoseconds(scan_), kBlockQueries).run([&](Piece piece) {
    for (int64_t begin = piece.begin; begin < piece.end; begin += Sweep::kMostRows) {
      const int64_t count = std::min(Sweep::kMostRows, piece.end - begin);
      kernels_.dense(scan_.form, scan_.queries.slice(piece.query, piece.queries),
                     scan_.rows.slice(begin, count), to + piece.query * stride + begin, stride);
      for (int64_t query = piece.query; query < piece.query + piece.queries; ++query) {
        float* sums = to + query * stride + begin;
        if (scan_.form == Scan::kEuclidean) {
          for (int64_t j = 0; j < count; ++j) sums[j] = std::sqrt(sums[j]);
          continue;
        }
        const float bias = scan_.query_bias[query];
        for (int64_t j = 0; j < count; ++j) {
          const float row_bias = scan_.row_bias.empty() ? 0 : scan_.row_bias[begin + j];
          sums[j] = key_of(Scan::kProduct, sums[j], bias + row_bias);
        }
      }
      InterruptScope::poll();
    }
  });
}

Lists Scanner::top_k(int64_t k, int32_t* rows, float* distances,
                     std::span<const float> limits) const {
  if (!scan_.queries.count) return {};
  const auto write = [&](int64_t query, std::span<const Entry> best) {
    for (int64_t j = 0; j < k; ++j) {
      const Entry entry = j < std::ssize(best) ? best[j] : entry_of(INFINITY, kNoRow);
      const float key = key_of(entry);
      rows[query * k + j] = row_of(entry);
      distances[query * k + j] = scan_.form == Scan::kProduct ? key : std::sqrt(key);
    }
  };
  if (scan_.queries.count == 1 && limits.empty() && is_large(scan_.rows.count, scan_.rows.width)) {
    if (const auto best = search_alone(kernels_, threads_, scan_, k)) {
      write(0, *best);
      return {{0, 0}, {}, {}};
    }
  }
  const Pieces pieces(scan_, threads_, bound_nanoseconds(scan_),
                      std::clamp<int64_t>(kBlockResults / k, 1, kBlockQueries));
  std::vector<std::vector<Entry>> merged(pieces.ranges > 1 ? scan_.queries.count : 0);
  std::mutex merging;
  Collector merger(kernels_, scan_, k);
  AllOffers offers(scan_.queries.count);
  pieces.run([&](Piece piece) {
    TopK top(kernels_, scan_, piece, k, limits);
    top.run([&](int64_t query, std::span<const Entry> best) {
      if (merged.empty()) return write(query, best);
      const std::lock_guard lock(merging);
      merged[query].insert(merged[query].end(), best.begin(), best.end());
      merger.keep_best(merged[query]);
    });
    offers.add(piece, top.offers);
  });
  for (int64_t query = 0; query < std::ssize(merged); ++query) write(query, merged[query]);
  return offers.lists();
}

Lists Scanner::within(std::span<const float> limits) const {
  AllOffers all(scan_.queries.count);
  if (!scan_.queries.count || !scan_.rows.count) return all.lists();
  Pieces(scan_, threads_, bound_nanoseconds(scan_), kBlockQueries).run([&](Piece piece) {
    Sweep sweep(kernels_, scan_, piece, limits, 0, -INFINITY);
    Collector collector(kernels_, scan_, 0);
    Offers offers(piece.queries);
    for (int64_t begin = piece.begin; begin < piece.end; begin += sweep.stripe) {
      sweep.bound(begin, std::min(begin + sweep.stripe, piece.end), 0, piece.queries);
      for (int64_t i = 0; i < piece.queries; ++i) {
        collector.offer(piece.query + i, sweep.lists[i], 0, limits, offers[i]);
        sweep.lists[i].count = 0;
      }
      InterruptScope::poll();
    }
    all.add(piece, offers);
  });
  return all.lists();
}

}  // namespace reidsdk::cpu
