#include "cpu/scan.h"

#include <mutex>
#include <utility>

#include "core/memory.h"
#include "cpu/collector.h"
#include "cpu/sketch.h"
#include "cpu/threads.h"
#include "reidsdk/interrupt.h"

namespace reidsdk::cpu {
namespace {

constexpr int64_t kBlockQueries = 192;  // a multiple of every tile
constexpr int64_t kStripeRows = 512;
constexpr int64_t kStripeBytes = 128 << 10;  // of codes, which wait in the second cache

constexpr int64_t divide_up(int64_t value, int64_t by) { return (value + by - 1) / by; }

const PanelSketch& sketch_of(const Scan& scan) {
  return static_cast<const PanelSketch&>(*scan.sketch);
}

// A block of queries against a range of rows: one thread's task.
struct Piece {
  int64_t query, queries, begin, end;
};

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

// Finds the candidates of one Piece, a stripe of rows at a time, from the sketch or in float32.
class Sweep {
 public:
  // `bias` replaces the scan's row bias in the bounds. Each list can hold `held` and a stripe more.
  Sweep(const Kernels& kernels, const Scan& scan, Piece piece, std::span<const float> bias,
        int64_t held, float admit)
      : stripe(std::clamp(kStripeBytes / sketch_of(scan).columns() / kPanel * kPanel, 2 * kPanel,
                          kStripeRows)),
        capacity(std::min(held + stripe, piece.end - piece.begin) + 1),
        kernels_(kernels),
        scan_(scan),
        sketch_(sketch_of(scan)),
        piece_(piece),
        bias_(bias),
        space_(allocate_host(piece.queries * capacity * 12, "the candidates")) {
    lists.reserve(piece.queries);
    for (int64_t i = 0; i < piece.queries; ++i) {
      float* lower = static_cast<float*>(space_.get()) + i * capacity * 3;
      auto* rows = reinterpret_cast<int32_t*>(lower + 2 * capacity);
      lists.push_back({lower, lower + capacity, rows, 0, admit});
    }
  }

  void bound(int64_t begin, int64_t end) {
    if (!read_allowed(begin, end)) return;
    if (codes_.terms.empty()) codes_ = sketch_.encode(scan_, piece_.query, piece_.queries);
    const float* bias = scan_.form == Scan::kProduct ? read_bias(begin, end) : nullptr;
    for (int64_t i = 0; i < piece_.queries; i += kernels_.tile) {
      kernels_.bound({static_cast<int>(std::min<int64_t>(kernels_.tile, piece_.queries - i)),
                      codes_.codes.data() + i * codes_.bytes_per_query, codes_.terms.data() + i,
                      lists.data() + i, sketch_.panel_of(begin), divide_up(end - begin, kPanel),
                      sketch_.columns(), begin, bias, allowed_, sketch_.slack()});
    }
  }

  // Appends scored entries, whose keys use the scan's own row bias.
  void score(int64_t begin, int64_t end) {
    if (!read_allowed(begin, end)) return;
    const int64_t count = end - begin;
    sums_.resize(piece_.queries * count);
    kernels_.dense(scan_.form, scan_.queries.slice(piece_.query, piece_.queries),
                   scan_.rows.slice(begin, count), sums_.data(), count);
    const float* row_bias = read_bias(begin, end);
    for (int64_t i = 0; i < piece_.queries; ++i) {
      Candidates& list = lists[i];
      float* keys = sums_.data() + i * count;
      const float admit = list.admit;
      const float bias = scan_.form == Scan::kProduct ? scan_.query_bias[piece_.query + i] : 0;
      int32_t admitted = 0;
      for (int64_t j = 0; j < count; ++j) {
        keys[j] = key_of(scan_.form, keys[j], bias + row_bias[j]);
        admitted += keys[j] <= admit;
      }
      int64_t held = list.count;
      for (int64_t j = 0; admitted; ++j) {
        if (keys[j] > admit) continue;
        --admitted;
        list.lower[held] = list.upper[held] = keys[j];
        list.rows[held] = static_cast<int32_t>(begin + j);
        held += allowed_[j / kPanel] >> j % kPanel & 1;
      }
      list.count = held;
    }
  }

  const int64_t stripe, capacity;
  std::vector<Candidates> lists;

 private:
  bool read_allowed(int64_t begin, int64_t end) {
    unsigned any = 0;
    for (int64_t row = begin; row < end; row += kPanel) {
      unsigned bits = (1u << std::min(kPanel, end - row)) - 1;
      if (!scan_.allowed.empty()) {
        bits &= scan_.allowed[row / 8] | (row + 8 < end ? scan_.allowed[row / 8 + 1] << 8 : 0);
      }
      any |= allowed_[(row - begin) / kPanel] = static_cast<std::uint16_t>(bits);
    }
    return any;
  }

  const float* read_bias(int64_t begin, int64_t end) {
    if (!bias_.empty()) std::copy(bias_.begin() + begin, bias_.begin() + end, stripe_bias_);
    return stripe_bias_;
  }

  const Kernels& kernels_;
  const Scan& scan_;
  const PanelSketch& sketch_;
  const Piece piece_;
  const std::span<const float> bias_;
  const Buffer space_;
  QueryCodes codes_;
  std::vector<float> sums_;
  std::uint16_t allowed_[kStripeRows / kPanel];
  float stripe_bias_[kStripeRows] = {};
};

// Hands `found` each query's best k in the piece. How rows are scored follows how well the bound
// prunes: at the very end if it prunes well, stripe by stripe (while the rows are in cache) if it
// prunes poorly, and by the float32 product alone, for ever longer spells, if it hardly prunes.
template <class Found>
void piece_top_k(const Kernels& kernels, const Scan& scan, Piece piece, int64_t k, Found found) {
  const int64_t crowded = 8 * k + 256;
  Sweep sweep(kernels, scan, piece, scan.row_bias, 2 * crowded,
              std::numeric_limits<float>::infinity());
  Collector collector(kernels, scan, k, sweep.capacity);
  std::vector<int64_t> before(piece.queries), tidy_at(piece.queries, 2 * k);
  int64_t dense_until = piece.end - piece.begin < 4 * k + 32 ? piece.end : 0;
  int64_t overflows = 0;
  bool eager = false;

  for (int64_t begin = piece.begin, end; begin < piece.end; begin = end) {
    // Short first stripes give a threshold before many rows have been admitted.
    const int64_t seen = begin - piece.begin;
    const bool dense = begin < dense_until;
    const int64_t length = dense ? sweep.stripe : round_up(std::max(2 * k + 16, seen), kPanel);
    end = std::min(begin + std::min(length, sweep.stripe), piece.end);
    dense ? sweep.score(begin, end) : sweep.bound(begin, end);

    int64_t admitted = 0;
    for (int64_t i = 0; i < piece.queries; ++i) {
      Candidates& list = sweep.lists[i];
      admitted += list.count - before[i];
      if (eager && !dense) collector.score(piece.query + i, list, before[i]);
      if (list.count >= tidy_at[i] && end < piece.end) {
        collector.tighten(list);
        if (list.count > crowded / 2) collector.sharpen(piece.query + i, list);
        if (list.count > crowded) {
          collector.settle(piece.query + i, list);
          ++overflows;
        }
        tidy_at[i] = std::min(list.count + std::max(k, list.count / 2), 2 * crowded);
      }
      before[i] = list.count;
    }
    if (!dense && seen > 2 * k) {
      // A perfect bound would admit k / seen of the rows.
      const double share = static_cast<double>(admitted) / (piece.queries * (end - begin));
      const double excess = share - 4.0 * k / seen;
      if (eager && excess > 0.25) dense_until = end + 4 * seen;
      const bool was_eager = std::exchange(eager, excess > 0.02 && 2 * overflows > piece.queries);
      for (int64_t i = 0; eager && !was_eager && i < piece.queries; ++i) {
        before[i] = std::ssize(collector.settle(piece.query + i, sweep.lists[i]));
      }
    }
    if (piece.queries > 1 || seen % (64 * kStripeRows) < sweep.stripe) InterruptScope::poll();
  }
  for (int64_t i = 0; i < piece.queries; ++i) {
    found(piece.query + i, collector.settle(piece.query + i, sweep.lists[i]));
  }
}

double bound_nanoseconds(const Scan& scan) { return 0.007 * (sketch_of(scan).columns() + 96); }
double dense_nanoseconds(const Scan& scan) { return 0.02 * (scan.rows.width + 64); }

}  // namespace

void Scanner::distances(float* to) const {
  const int64_t stride = scan_.rows.count;
  if (!scan_.queries.count || !stride) return;
  Pieces(scan_, threads_, dense_nanoseconds(scan_), kBlockQueries).run([&](Piece piece) {
    for (int64_t begin = piece.begin; begin < piece.end; begin += kStripeRows) {
      const int64_t count = std::min(kStripeRows, piece.end - begin);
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
      const float key = key_of(best[j]);
      rows[query * k + j] = row_of(best[j]);
      distances[query * k + j] = scan_.form == Scan::kProduct ? key : std::sqrt(key);
    }
  };
  if (pieces.ranges == 1) {
    return pieces.run([&](Piece piece) { piece_top_k(kernels_, scan_, piece, k, write); });
  }
  std::vector<std::vector<Entry>> merged(scan_.queries.count);
  std::mutex merging;
  pieces.run([&](Piece piece) {
    piece_top_k(kernels_, scan_, piece, k, [&](int64_t query, std::span<const Entry> best) {
      const std::lock_guard lock(merging);
      auto& all = merged[query];
      const auto middle = all.insert(all.end(), best.begin(), best.end());
      std::inplace_merge(all.begin(), middle, all.end());
      all.resize(std::min(std::ssize(all), std::ptrdiff_t(k)));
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
      Collector collector(kernels_, scan_, 0, sweep.capacity);
      for (int64_t begin = piece.begin; begin < piece.end; begin += sweep.stripe) {
        sweep.bound(begin, std::min(begin + sweep.stripe, piece.end));
        for (int64_t i = 0; i < piece.queries; ++i) {
          Candidates& list = sweep.lists[i];
          if (!list.count) continue;
          collector.score(piece.query + i, list, 0);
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
