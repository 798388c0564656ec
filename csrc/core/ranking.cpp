#include "core/ranking.h"

namespace reidsdk {

void select(const Device& device, Scan scan, const Selection& selection, const Deliver& deliver) {
  scan.allowed = selection.allowed.bits();
  scan.groups = selection.groups;
  const auto passed = [&](int64_t first, std::span<int32_t> rows, std::span<float> distances) {
    for (std::size_t j = 0; j < rows.size() && selection.has_threshold(); ++j) {
      if (!selection.passes(distances[j])) rows[j] = kNoRow, distances[j] = INFINITY;
    }
    deliver(first, rows, distances);
  };
  if (scan.groups.empty()) return device.top_k(scan, selection.k, passed);
  device.top_groups(scan, selection.k, passed);
}

void ScanRanking::distances(int64_t first, int64_t count, float* to) const {
  device.distances(scan.of_queries(first, count), to);
}

void ScanRanking::top_k(const Selection& selection, const Deliver& deliver) const {
  select(device, scan, selection, deliver);
}

}  // namespace reidsdk
