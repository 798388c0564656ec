#include "cpu/scan.h"

#include <mutex>
#include <utility>

#include "cpu/collector.h"
#include "cpu/threads.h"
#include "reidsdk/interrupt.h"

namespace reidsdk::cpu {
namespace {

constexpr int64_t kBlockQueries = 192;  // a multiple of every tile

constexpr int64_t divide_up(int64_t value, int64_t by) { return (value + by - 1) / by; }

// Cuts a scan by queries, and by rows too where queries are too few to occupy the threads.
struct Pieces {
  Pieces(const Scan& scan, int available, double nanoseconds_per_pair, int64_t most_queries)
      : queries(scan.queries.count), rows(scan.rows.count) {
    // Reading a row costs about as much as four more queries do.
    threads =
        threads_worth(static_cast<double>(queries + 4) * rows * nanoseconds_per_pair, available);
    blocks = divide_up(queries, most_queries);
    if (queries >= 24 * threads) blocks = round_up(blocks, threads);
    block = std::min(round_up(divide_up(queries, blocks), 12), most_queries);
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

// Each query's best k in one Piece, found a window of rows at a time.
//
// Candidates are held unscored for as long as they are few, since later rows may rule them out. If
// the bound leaves too much of a window, the float32 product takes it instead, and ever longer runs
// of rows after it. One tile of queries goes ahead to find that out cheaply.
class TopK {
 public:
  TopK(const Kernels& kernels, const Scan& scan, Piece piece, int64_t k)
      : scan_(scan),
        piece_(piece),
        k_(k),
        pilots_(piece.queries > 3 * kernels.tile ? kernels.tile : piece.queries),
        sweep_(kernels, scan, piece, scan.row_bias, 3 * k + 32, INFINITY),
        collector_(kernels, scan, k),
        tidy_at_(piece.queries, 2 * k) {}

  template <class Found>
  void run(Found found) {
    const int64_t window = round_up(std::max<int64_t>(16'384, 32 * k_), kPanel);
    // Where a good share of the rows will be results, a bound cannot save much.
    const bool few_rows = piece_.end - piece_.begin < (piece_.queries < 3 ? 3 : 10) * k_ + 32;
    for (int64_t begin = piece_.begin, end; begin < piece_.end; begin = end) {
      end = std::min(begin + window, piece_.end);
      if (!few_rows && bound(begin, end, 0, pilots_) &&
          bound(begin, end, pilots_, piece_.queries)) {
        score_held(end);
      } else {
        end = std::min(end + 3 * (end - piece_.begin), piece_.end);
        multiply(begin, end);
      }
    }
    for (int64_t i = 0; i < piece_.queries; ++i) found(piece_.query + i, settle(i));
  }

 private:
  std::span<const Entry> settle(int64_t i) {
    tidy_at_[i] = 2 * k_;
    return collector_.settle(piece_.query + i, sweep_.lists[i]);
  }

  bool crowded(const Candidates& list) const { return list.count > 4 * k_ + 128; }

  // Bounds the rows for some queries. Returns whether what is left is worth scoring row by row.
  bool bound(int64_t begin, int64_t end, int64_t first, int64_t last) {
    for (int64_t from = begin, to; from < end && first < last; from = to) {
      // Short first stripes give a threshold before many rows have been admitted.
      const int64_t length = round_up(std::max(2 * k_ + 16, from - piece_.begin), kPanel);
      to = std::min(from + std::min(length, sweep_.stripe), end);
      sweep_.bound(from, to, first, last);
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
    // In a large product a pair costs a quarter of what it does alone.
    const double worthwhile =
        pilots_ < piece_.queries && !first ? 0.2 : 0.25 + 0.5 / piece_.queries;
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
    const int64_t step = std::max<int64_t>(128, (256 << 10) / scan_.rows.width);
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
    for (int64_t from = begin; from < end; from += sweep_.stripe) {
      sweep_.score(from, std::min(from + sweep_.stripe, end));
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
  const Piece piece_;
  const int64_t k_, pilots_;
  Sweep sweep_;
  Collector collector_;
  std::vector<int64_t> tidy_at_;  // the count at which each list is next tightened
};

double bound_nanoseconds(const Scan& scan) { return 0.007 * (sketch_of(scan).columns() + 96); }
double dense_nanoseconds(const Scan& scan) { return 0.02 * (scan.rows.width + 64); }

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

void Scanner::top_k(int64_t k, int32_t* rows, float* distances) const {
  if (!scan_.queries.count) return;
  const Pieces pieces(scan_, threads_, bound_nanoseconds(scan_),
                      std::clamp<int64_t>(400'000 / k, 1, kBlockQueries));
  const auto write = [&](int64_t query, std::span<const Entry> best) {
    for (int64_t j = 0; j < k; ++j) {
      const Entry entry = j < std::ssize(best) ? best[j] : entry_of(INFINITY, kNoRow);
      const float key = key_of(entry);
      rows[query * k + j] = row_of(entry);
      distances[query * k + j] = scan_.form == Scan::kProduct ? key : std::sqrt(key);
    }
  };
  if (pieces.ranges == 1) {
    return pieces.run([&](Piece piece) { TopK(kernels_, scan_, piece, k).run(write); });
  }
  std::vector<std::vector<Entry>> merged(scan_.queries.count);
  std::mutex merging;
  Collector merger(kernels_, scan_, k);
  pieces.run([&](Piece piece) {
    TopK(kernels_, scan_, piece, k).run([&](int64_t query, std::span<const Entry> best) {
      const std::lock_guard lock(merging);
      auto& all = merged[query];
      all.insert(all.end(), best.begin(), best.end());
      merger.keep_best(all);
    });
  });
  for (int64_t query = 0; query < scan_.queries.count; ++query) write(query, merged[query]);
}

Lists Scanner::within(std::span<const float> limits) const {
  // With its limit taken off a row's bias, a row is of interest if its distance may be under zero.
  std::vector<float> bias(scan_.rows.count);
  for (int64_t row = 0; row < scan_.rows.count; ++row) {
    const float own = scan_.row_bias.empty() ? 0 : scan_.row_bias[row];
    bias[row] = own - limits[row] - 1e-6f * (std::abs(own) + std::abs(limits[row]));
  }
  std::vector<std::vector<Entry>> found(scan_.queries.count);
  std::mutex merging;
  if (scan_.queries.count && scan_.rows.count) {
    Pieces(scan_, threads_, bound_nanoseconds(scan_), kBlockQueries).run([&](Piece piece) {
      Sweep sweep(kernels_, scan_, piece, bias, 0, 0);
      Collector collector(kernels_, scan_, 0);
      for (int64_t begin = piece.begin; begin < piece.end; begin += sweep.stripe) {
        sweep.bound(begin, std::min(begin + sweep.stripe, piece.end), 0, piece.queries);
        for (int64_t i = 0; i < piece.queries; ++i) {
          Candidates& list = sweep.lists[i];
          if (!list.count) continue;
          collector.score(piece.query + i, list, 0, list.count);
          const std::lock_guard lock(merging);
          for (int64_t j = 0; j < list.count; ++j) {
            if (list.lower[j] >= limits[list.rows[j]]) continue;
            found[piece.query + i].push_back(entry_of(list.lower[j], list.rows[j]));
          }
          list.count = 0;
        }
        InterruptScope::poll();
      }
    });
  }
  Lists lists;
  for (const auto& entries : found) {
    for (Entry entry : entries) lists.push(row_of(entry), key_of(entry));
    lists.close();
  }
  return lists;
}

}  // namespace reidsdk::cpu
