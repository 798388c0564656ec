#include "cpu/sweep.h"

#include "core/memory.h"

namespace reidsdk::cpu {
namespace {

constexpr int64_t kStripeBytes = 128 << 10;  // of codes, which wait in the second cache
constexpr int64_t kCandidateBytes = 2 * sizeof(float) + sizeof(int32_t);

// Copies a list into the `place`-th of some lists of this capacity.
Candidates moved(const Candidates& list, const Buffer& to, int64_t place, int64_t capacity) {
  float* lower = static_cast<float*>(to.get()) + place * capacity * 3;
  auto* rows = reinterpret_cast<int32_t*>(lower + 2 * capacity);
  std::copy_n(list.lower, list.count, lower);
  std::copy_n(list.upper, list.count, lower + capacity);
  std::copy_n(list.rows, list.count, rows);
  return {lower, lower + capacity, rows, list.count, list.admit};
}

}  // namespace

void score_rows(const Kernels& kernels, const Scan& scan, int64_t query,
                std::span<const int32_t> rows, float* keys) {
  kernels.gather(scan.form, scan.queries.slice(query, 1).data, scan.rows, rows.data(),
                 std::ssize(rows), keys);
  const float bias = scan.form == Scan::kProduct ? scan.query_bias[query] : 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const float row_bias = scan.row_bias.empty() ? 0 : scan.row_bias[rows[i]];
    keys[i] = key_of(scan.form, keys[i], bias + row_bias);
  }
}

bool read_allowed(const Scan& scan, int64_t begin, int64_t end, std::uint16_t* to) {
  const int64_t count = end - begin, panels = round_up(count, kPanel) / kPanel;
  std::fill_n(to, panels, 0xFFFF);
  static_assert(std::endian::native == std::endian::little);
  if (!scan.allowed.empty()) std::memcpy(to, &scan.allowed[begin / 8], round_up(count, 8) / 8);
  if (count % kPanel) to[panels - 1] &= (1u << count % kPanel) - 1;
  return std::any_of(to, to + panels, [](std::uint16_t flags) { return flags != 0; });
}

Sweep::Sweep(const Kernels& kernels, const Scan& scan, Piece piece, std::span<const float> limits,
             int64_t held, float admit)
    : stripe(std::clamp(round_up(kStripeBytes / sketch_of(scan).columns(), 64), int64_t{64},
                        kMostRows)),
      lists(piece.queries),
      kernels_(kernels),
      scan_(scan),
      piece_(piece),
      limits_(limits) {
  std::ranges::fill(stripe_limits_, -INFINITY);
  const int64_t capacity = std::min(held + stripe, piece.end - piece.begin) + 1;
  buffers_.assign(piece.queries,
                  allocate_host(piece.queries * capacity * kCandidateBytes, "the candidates"));
  for (int64_t i = 0; i < piece.queries; ++i) {
    lists[i] = moved({nullptr, nullptr, nullptr, 0, admit}, buffers_[i], i, capacity);
  }
}

// Reads the stripe's flags and biases and makes room in the lists, unless no row is allowed.
bool Sweep::start(int64_t begin, int64_t end, int64_t first, int64_t last) {
  if (!read_allowed(scan_, begin, end, allowed_)) return false;
  if (!scan_.row_bias.empty()) std::copy_n(&scan_.row_bias[begin], end - begin, stripe_bias_);
  if (!limits_.empty()) {
    const int64_t from = std::min(begin, std::ssize(limits_)),
                  to = std::min(end, std::ssize(limits_));
    std::fill(std::copy(limits_.begin() + from, limits_.begin() + to, stripe_limits_),
              stripe_limits_ + (end - begin), -INFINITY);
  }
  for (int64_t i = first; i < last; ++i) {
    const int64_t needed = lists[i].count + end - begin + 1;
    if (needed <= lists[i].upper - lists[i].lower) continue;
    Buffer grown = allocate_host(2 * needed * kCandidateBytes, "the candidates");
    lists[i] = moved(lists[i], grown, 0, 2 * needed);
    buffers_[i] = std::move(grown);
  }
  return true;
}

void Sweep::bound(int64_t begin, int64_t end, int64_t first, int64_t last) {
  if (!start(begin, end, first, last)) return;
  const PanelSketch& sketch = sketch_of(scan_);
  const Level& level = sketch.levels().back();
  if (codes_.terms.empty()) codes_ = sketch.encode(scan_, piece_.query, piece_.queries, level);
  // Each tile fetches its share of the next stripe, or the first would wait for all of it.
  const int64_t panels = round_up(end - begin, kPanel) / kPanel;
  const int64_t tiles = (last - first + kernels_.tile - 1) / kernels_.tile;
  const int64_t lines = tiles > 1 ? (level.panel_bytes / kLine + tiles - 1) / tiles : 0;
  auto ahead = reinterpret_cast<std::uintptr_t>(level.panel_of(begin)) + panels * level.panel_bytes;
  for (int64_t i = first; i < last; i += kernels_.tile, ahead += panels * lines * kLine) {
    kernels_.bound({static_cast<int>(std::min<int64_t>(kernels_.tile, piece_.queries - i)),
                    codes_.codes.data() + i * codes_.bytes_per_query, codes_.terms.data() + i,
                    lists.data() + i, level.panel_of(begin), panels, sketch.columns(), begin,
                    scan_.form == Scan::kProduct ? stripe_bias_ : nullptr, allowed_, stripe_limits_,
                    sketch.slack(), ahead, lines});
  }
}

void Sweep::score(int64_t begin, int64_t end) {
  if (!start(begin, end, 0, piece_.queries)) return;
  const int64_t count = end - begin, most = std::min(stripe, piece_.end - piece_.begin);
  if (!sums_) sums_ = allocate_host(piece_.queries * most * sizeof(float), "the candidates");
  float* keys = static_cast<float*>(sums_.get());
  kernels_.dense(scan_.form, scan_.queries.slice(piece_.query, piece_.queries),
                 scan_.rows.slice(begin, count), keys, count);
  const Scan::Form form = scan_.form;
  for (int64_t i = 0; i < piece_.queries; ++i, keys += count) {
    Candidates& list = lists[i];
    const float admit = list.admit;
    const float bias = form == Scan::kProduct ? scan_.query_bias[piece_.query + i] : 0;
    int32_t admitted = 0;
    for (int64_t j = 0; j < count; ++j) {
      keys[j] = key_of(form, keys[j], bias + stripe_bias_[j]);
      admitted += keys[j] <= std::max(admit, stripe_limits_[j]);
    }
    int64_t held = list.count;
    for (std::size_t j = 0; admitted; ++j) {
      const bool near = keys[j] <= std::max(admit, stripe_limits_[j]);
      admitted -= near;
      list.lower[held] = keys[j];
      list.rows[held] = static_cast<int32_t>(begin + j);
      held += near & allowed_[j / kPanel] >> j % kPanel;
    }
    std::copy(list.lower + list.count, list.lower + held, list.upper + list.count);
    list.count = held;
  }
}

}  // namespace reidsdk::cpu
