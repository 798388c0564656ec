#include "cpu/collector.h"

namespace reidsdk::cpu {

namespace {

float midpoint(const Candidates& list, int64_t i) {
  return std::max(0.f, (list.lower[i] + list.upper[i]) / 2);
}

}  // namespace

void Collector::tighten(Candidates& list) const {
  if (list.count <= k_) return;
  const float cut = kernels_.cut(list.upper, list.count, k_);
  list.admit = std::min(list.admit, cut);
  int64_t kept = 0;
  for (int64_t i = 0, count = list.count; i < count; ++i) {
    const float lower = list.lower[i];
    list.lower[kept] = lower;
    list.upper[kept] = list.upper[i];
    list.rows[kept] = list.rows[i];
    kept += lower <= cut;
  }
  list.count = kept;
}

void Collector::make_room(int64_t count) {
  if (count <= std::ssize(sums_)) return;
  places_.resize(2 * count);
  rows_.resize(2 * count);
  sums_.resize(2 * count);
}

void Collector::score(int64_t query, Candidates& list, int64_t first, int64_t last, float ceiling) {
  make_room(last - first);
  int64_t count = 0;
  for (int64_t i = first; i < last; ++i) {
    places_[count] = static_cast<int32_t>(i);
    rows_[count] = list.rows[i];
    count += (list.lower[i] != list.upper[i]) & (midpoint(list, i) <= ceiling);
  }
  kernels_.gather(scan_.form, scan_.queries.slice(query, 1).data, scan_.rows, rows_.data(), count,
                  sums_.data());
  const float bias = scan_.form == Scan::kProduct ? scan_.query_bias[query] : 0;
  for (int64_t i = 0; i < count; ++i) {
    const float row_bias = scan_.row_bias.empty() ? 0 : scan_.row_bias[rows_[i]];
    list.lower[places_[i]] = list.upper[places_[i]] = key_of(scan_.form, sums_[i], bias + row_bias);
  }
}

void Collector::sharpen(int64_t query, Candidates& list) {
  tighten(list);
  if (list.count <= k_ + k_ / 8 + 8) return;
  make_room(list.count);
  for (int64_t i = 0; i < list.count; ++i) sums_[i] = midpoint(list, i);
  const float ceiling = kernels_.cut(sums_.data(), list.count, k_);
  // Ties could put every row under the ceiling, and the first 2 k of them are enough.
  int64_t last = 0;
  for (int64_t under = 0; last < list.count && under < 2 * k_; ++last) {
    under += sums_[last] <= ceiling;
  }
  score(query, list, 0, last, ceiling);
  tighten(list);
}

std::span<const Entry> Collector::settle(int64_t query, Candidates& list) {
  score(query, list, 0, list.count);
  if (list.count > k_ + 8) tighten(list);

  entries_.resize(list.count);
  for (int64_t i = 0; i < list.count; ++i) entries_[i] = entry_of(list.lower[i], list.rows[i]);
  if (list.count > 2 * k_) {
    std::nth_element(entries_.begin(), entries_.begin() + k_, entries_.end());
    entries_.resize(k_);
  }
  std::sort(entries_.begin(), entries_.end());
  list.count = std::min(list.count, k_);
  for (int64_t i = 0; i < list.count; ++i) {
    list.lower[i] = list.upper[i] = key_of(entries_[i]);
    list.rows[i] = row_of(entries_[i]);
  }
  // A later row loses a tie.
  if (list.count == k_) list.admit = std::nextafter(list.lower[k_ - 1], -1.f);
  return std::span(entries_).first(list.count);
}

}  // namespace reidsdk::cpu
