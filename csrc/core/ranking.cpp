#include "core/ranking.h"

#include <utility>

namespace reidsdk {

Scan ScanRanking::scan(int64_t first, int64_t count, std::span<const std::uint8_t> allowed) const {
  Scan scan = table.scan(queries.rows().slice(first, count),
                         std::span(query_bias).subspan(first, count), allowed);
  scan.form = form;
  scan.row_bias = row_bias;
  return scan;
}

void ScanRanking::distances(int64_t first, int64_t count, float* to) const {
  table.device().distances(scan(first, count, {}), to);
  for (int64_t i = 0; i < count && corrections.count(); ++i) {
    for (int64_t j = corrections.starts[first + i]; j < corrections.starts[first + i + 1]; ++j) {
      float& distance = to[i * table.rows().count + corrections.rows[j]];
      distance = std::min(distance, corrections.values[j]);
    }
  }
}

void ScanRanking::top_k(int64_t k, const RowSet& allowed, const Deliver& deliver) const {
  const auto corrected = [&](int64_t first, std::span<int32_t> rows, std::span<float> distances) {
    for (int64_t at = 0; at < std::ssize(rows) && corrections.count(); at += k) {
      correct(first + at / k, allowed, rows.subspan(at, k), distances.subspan(at, k));
    }
    deliver(first, rows, distances);
  };
  table.device().top_k(scan(0, queries.rows().count, allowed.bits()), k, corrected);
}

// Corrections only lower distances, so no uncorrected row can come in from beyond the k-th.
void ScanRanking::correct(int64_t query, const RowSet& allowed, std::span<int32_t> rows,
                          std::span<float> distances) const {
  const int64_t k = std::ssize(rows), start = corrections.starts[query],
                end = corrections.starts[query + 1];
  if (start == end) return;
  std::vector<std::pair<float, int32_t>> merged;
  merged.reserve(k + end - start);
  for (int64_t j = 0; j < k; ++j) merged.emplace_back(distances[j], rows[j]);
  for (int64_t j = start; j < end; ++j) {
    const int64_t place = std::ranges::find(rows, corrections.rows[j]) - rows.begin();
    if (place < k) {
      merged[place].first = std::min(merged[place].first, corrections.values[j]);
    } else if (allowed.has(corrections.rows[j])) {
      merged.emplace_back(corrections.values[j], corrections.rows[j]);
    }
  }
  std::sort(merged.begin(), merged.end());
  for (int64_t j = 0; j < k; ++j) std::tie(distances[j], rows[j]) = merged[j];
}

}  // namespace reidsdk
