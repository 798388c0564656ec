#include "cpu/collector.h"

namespace reidsdk::cpu {

namespace {

constexpr int64_t kFew = 8;  // spare entries that cost less to keep than to weed out

float midpoint(const Candidates& list, int64_t i) {
  return std::max(0.f, (list.lower[i] + list.upper[i]) / 2);
}

}  // namespace

void Collector::forget_groups(int64_t most) {
  slots_.assign(std::bit_ceil(static_cast<std::size_t>(2 * most + 1)), {0, -1});
  groups_met_ = 0;
}

int32_t Collector::place_of_group(int32_t row) {
  constexpr std::uint64_t kScatter = 0x9E3779B97F4A7C15;  // 2^64 over the golden ratio
  const int32_t group = scan_.groups[row];
  for (std::uint64_t at = static_cast<std::uint32_t>(group) * kScatter >> 32;; ++at) {
    Slot& slot = slots_[at & (slots_.size() - 1)];
    if (slot.place < 0) slot = {group, groups_met_++};
    if (slot.group == group) return slot.place;
  }
}

std::span<const float> Collector::least_by_group(const Candidates& list, const float* values) {
  forget_groups(list.count);
  least_.assign(list.count, INFINITY);
  for (int64_t i = 0; i < list.count; ++i) {
    float& least = least_[places_[i] = place_of_group(list.rows[i])];
    least = std::min(least, values[i]);
  }
  return std::span(least_).first(groups_met_);
}

float Collector::cut(std::span<const float> values) const {
  return std::ssize(values) < k_ ? INFINITY : kernels_.cut(values.data(), std::ssize(values), k_);
}

void Collector::tighten(Candidates& list) {
  if (list.count <= k_) return;
  const auto keep_up_to = [&](auto limit_of) {
    int64_t kept = 0;
    for (int64_t i = 0, count = list.count; i < count; ++i) {
      const float lower = list.lower[i];
      list.lower[kept] = lower;
      list.upper[kept] = list.upper[i];
      list.rows[kept] = list.rows[i];
      kept += lower <= limit_of(i);
    }
    list.count = kept;
  };
  const bool grouped = !scan_.groups.empty();
  if (grouped) make_room(list.count);
  const auto uppers =
      grouped ? least_by_group(list, list.upper) : std::span<const float>(list.upper, list.count);
  const float limit = cut(uppers);
  list.admit = std::min(list.admit, limit);
  if (!grouped) return keep_up_to([=](int64_t) { return limit; });
  keep_up_to([&](int64_t i) { return std::min(limit, uppers[places_[i]]); });
}

void Collector::make_room(int64_t count) {
  if (count <= std::ssize(sums_)) return;
  places_.resize(2 * count);
  rows_.resize(2 * count);
  sums_.resize(2 * count);
}

template <class Chosen>
void Collector::score_if(int64_t query, Candidates& list, int64_t first, int64_t last,
                         Chosen chosen) {
  make_room(last - first);
  int64_t count = 0;
  for (int64_t i = first; i < last; ++i) {
    places_[count] = static_cast<int32_t>(i);
    rows_[count] = list.rows[i];
    count += (list.lower[i] != list.upper[i]) & chosen(i);
  }
  score_rows(kernels_, scan_, query, std::span(rows_).first(count), sums_.data());
  for (int64_t i = 0; i < count; ++i) list.lower[places_[i]] = list.upper[places_[i]] = sums_[i];
}

void Collector::score(int64_t query, Candidates& list, int64_t first, int64_t last, float ceiling) {
  score_if(query, list, first, last, [&](int64_t i) { return midpoint(list, i) <= ceiling; });
}

void Collector::offer(int64_t query, Candidates& list, int64_t first, std::span<const float> limits,
                      std::vector<Entry>& to) {
  const auto is_under = [&](int64_t i) {
    return list.rows[i] < std::ssize(limits) && std::max(0.f, list.lower[i]) < limits[list.rows[i]];
  };
  score_if(query, list, first, list.count, is_under);
  for (int64_t i = first; i < list.count; ++i) {
    if (is_under(i)) to.push_back(entry_of(list.lower[i], list.rows[i]));
  }
}

void Collector::sharpen(int64_t query, Candidates& list) {
  tighten(list);
  if (list.count <= k_ + k_ / 8 + kFew) return;  // nearly all will be scored anyway
  make_room(list.count);
  for (int64_t i = 0; i < list.count; ++i) sums_[i] = midpoint(list, i);
  if (!scan_.groups.empty()) {
    const auto least = least_by_group(list, sums_.data());
    score(query, list, 0, list.count, cut(least));
    return tighten(list);
  }
  const float ceiling = cut(std::span(sums_).first(list.count));
  // Ties could put every row under the ceiling, and the first 2 k of them are enough.
  int64_t last = 0;
  for (int64_t under = 0; last < list.count && under < 2 * k_; ++last) {
    under += sums_[last] <= ceiling;
  }
  score(query, list, 0, last, ceiling);
  tighten(list);
}

void Collector::keep_best(std::vector<Entry>& entries) {
  if (scan_.groups.empty() && std::ssize(entries) > 2 * k_) {
    std::nth_element(entries.begin(), entries.begin() + k_, entries.end());
    entries.resize(k_);
  }
  std::sort(entries.begin(), entries.end());
  if (!scan_.groups.empty()) {
    forget_groups(std::ssize(entries));
    for (const Entry entry : entries) {
      if (const int32_t met = groups_met_; place_of_group(row_of(entry)) == met)
        entries[met] = entry;
    }
    entries.resize(groups_met_);
  }
  if (std::ssize(entries) > k_) entries.resize(k_);
}

std::span<const Entry> Collector::settle(int64_t query, Candidates& list) {
  score(query, list, 0, list.count);
  if (list.count > k_ + kFew) tighten(list);

  entries_.resize(list.count);
  for (int64_t i = 0; i < list.count; ++i) entries_[i] = entry_of(list.lower[i], list.rows[i]);
  keep_best(entries_);
  list.count = std::ssize(entries_);
  for (int64_t i = 0; i < list.count; ++i) {
    list.lower[i] = list.upper[i] = key_of(entries_[i]);
    list.rows[i] = row_of(entries_[i]);
  }
  // A later row loses a tie.
  if (list.count == k_) list.admit = std::nextafter(list.lower[k_ - 1], -1.f);
  return std::span(entries_).first(list.count);
}

}  // namespace reidsdk::cpu
