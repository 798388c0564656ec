#include "cpu/lone.h"

#include "core/memory.h"
#include "cpu/threads.h"

namespace reidsdk::cpu {
namespace {

constexpr float kAnyBound = std::numeric_limits<float>::max();  // but not a forbidden row's
constexpr double kNanosecondsPerByte = 0.015;  // of a sketch that is mostly in the last cache
// How many bytes of a sketch can be read in the time that one byte of scattered rows takes.
constexpr int64_t kScatterCost = 8;
// How many times k rows are scored first. Bounds order the rows nearly as their distances do.
constexpr int64_t kFirstScored = 3;

class Lone {
 public:
  Lone(const Kernels& kernels, int threads, const Scan& scan, int64_t k)
      : kernels_(kernels),
        threads_(threads),
        scan_(scan),
        k_(k),
        blocks_(round_up(scan.rows.count, kBlock) / kBlock),
        lanes_(blocks_ * kPanel),
        memory_(allocate_result((blocks_ * kBlock + 2 * lanes_) * sizeof(float))),
        lower_(static_cast<float*>(memory_.get())),
        least_(lower_ + blocks_ * kBlock),
        places_(reinterpret_cast<int32_t*>(least_ + lanes_)),
        collector_(kernels, scan, k) {}

  // Returns false, having scored few rows, if the level leaves more than `most` to score.
  bool search(const Level& level, int64_t most) {
    bound(level);
    best.clear();
    float scored = -1;  // every row with a bound up to this has been scored
    for (int64_t wanted = kFirstScored * k_; scored < kAnyBound; wanted *= 4) {
      float limit = kAnyBound;
      if (std::ssize(best) == k_) {
        limit = key_of(best.back());
      } else if (wanted < lanes_) {
        limit = std::min(limit, kernels_.cut(least_, lanes_, wanted));
      }
      if (limit <= scored && std::ssize(best) == k_) break;
      if (!score(scored, limit, most)) return false;
      scored = limit;
    }
    return true;
  }

  std::vector<Entry> best;

 private:
  void bound(const Level& level) {
    const PanelSketch& sketch = sketch_of(scan_);
    const QueryCodes query = sketch.encode(scan_, 0, 1, level);
    const double nanoseconds = kNanosecondsPerByte * kBlock / kPanel * level.panel_bytes;
    parallel_ranges(blocks_, nanoseconds, threads_, [&](int64_t begin, int64_t end) {
      std::uint16_t allowed[kBlock / kPanel];
      float bias[kBlock] = {};
      for (int64_t block = begin; block < end; ++block) {
        const int64_t row = block * kBlock, count = std::min(kBlock, scan_.rows.count - row);
        std::ranges::fill(allowed, 0);
        read_allowed(scan_, row, row + count, allowed);
        if (!scan_.row_bias.empty()) std::copy_n(&scan_.row_bias[row], count, bias);
        kernels_.bound_block({level.bits, query.codes.data(), query.terms[0], level.panel_of(row),
                              sketch.columns(), scan_.form == Scan::kProduct ? bias : nullptr,
                              allowed, sketch.slack(), lower_ + row, least_ + block * kPanel});
      }
    });
  }

  // Takes the rows with a bound in (from, to] into `best`, unless they are more than `most`.
  bool score(float from, float to, int64_t most) {
    const int64_t lanes = kernels_.places_up_to(least_, lanes_, to, places_);
    if (lanes > most) return false;
    std::vector<int32_t> rows(std::min(lanes * kBlock / kPanel, most + kBlock) + 1);
    int64_t count = 0;
    for (const int32_t lane : std::span(places_, lanes)) {
      const int64_t first = lane / kPanel * kBlock + lane % kPanel;
      for (int64_t row = first; row < first + kBlock; row += kPanel) {
        rows[count] = static_cast<int32_t>(row);
        count += (lower_[row] > from) & (lower_[row] <= to);
      }
      if (count > most) return false;
    }
    std::vector<float> keys(count);
    const double nanoseconds =
        kNanosecondsPerByte * kScatterCost * sizeof(float) * scan_.rows.width;
    parallel_ranges(count, nanoseconds, threads_, [&](int64_t begin, int64_t end) {
      score_rows(kernels_, scan_, 0, std::span(rows).subspan(begin, end - begin), &keys[begin]);
    });
    const float limit = std::ssize(best) == k_ ? key_of(best.back()) : INFINITY;
    for (int64_t i = 0; i < count; ++i) {
      if (keys[i] <= limit) best.push_back(entry_of(keys[i], rows[i]));
    }
    collector_.keep_best(best);
    return true;
  }

  const Kernels& kernels_;
  const int threads_;
  const Scan& scan_;
  const int64_t k_, blocks_, lanes_;
  const Buffer memory_;
  float *const lower_, *const least_;  // as BlockJob writes them
  int32_t* const places_;
  Collector collector_;
};

}  // namespace

std::optional<std::vector<Entry>> search_alone(const Kernels& kernels, int threads,
                                               const Scan& scan, int64_t k) {
  const std::vector<Level>& levels = sketch_of(scan).levels();
  const int64_t row_bytes = scan.rows.width * sizeof(float);
  Lone lone(kernels, threads, scan, k);
  for (std::size_t i = 0; i < levels.size(); ++i) {
    // Scoring must cost less than reading the next level, or in the end the rows themselves.
    const int64_t next_bytes =
        i + 1 < levels.size() ? levels[i + 1].panel_bytes / kPanel : row_bytes;
    const int64_t most = scan.rows.count * next_bytes / (kScatterCost * row_bytes);
    if (2 * kFirstScored * k > most) continue;
    Backoff& backoff = levels[i].backoff(k, !scan.groups.empty());
    if (!backoff.due()) continue;
    const bool settled = lone.search(levels[i], most);
    backoff.note(settled);
    if (settled) return std::move(lone.best);
  }
  return {};
}

}  // namespace reidsdk::cpu
