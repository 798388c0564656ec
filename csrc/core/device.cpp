// What a device gets from its basic kernels, unless it has a faster way.
#include "core/device.h"

#include "core/selection.h"

namespace reidsdk {

void Device::fetch(Rows from, std::span<const int32_t> rows, float* to) const {
  store(gather(*this, from, rows).rows(), from.width, to);
}

Lists Device::top_k_within(const Scan& scan, int64_t k, const Deliver& deliver,
                           std::span<const float> limits) const {
  top_k(scan, k, deliver);
  Scan limited = scan;
  limited.rows.count = std::ssize(limits);
  return within(limited, limits);
}

// Searches ever deeper, until a query's rows hold k groups or there are no more rows.
void Device::top_groups(const Scan& scan, int64_t k, const Deliver& deliver) const {
  constexpr int64_t kDeeper = 8;  // a few rounds reach any depth
  constexpr int64_t kMostPlaces = 1 << 22;
  const int64_t available = scan.allowed.empty() ? scan.rows.count : count_bits(scan.allowed);
  const RowSet unused;
  const Selection selection{k, unused, scan.groups};
  Nearest best(scan.queries.count, k);
  std::vector<int32_t> waiting = row_range(0, scan.queries.count);
  std::vector<Place> places;
  for (int64_t depth = k; !waiting.empty();) {
    depth = std::min(kDeeper * depth, available);
    std::vector<int32_t> still;
    for (const auto some : blocks_of(waiting, 1 + kMostPlaces / depth)) {
      ScanOfSome part(*this, scan, some);
      part.groups = {};
      Nearest found(std::ssize(some), depth);
      top_k(part, depth, found.taker());
      for (int64_t i = 0; i < std::ssize(some); ++i) {
        places.clear();
        for (int64_t j = i * depth; j < (i + 1) * depth; ++j) {
          places.emplace_back(found.distances[j], found.rows[j]);
        }
        selection.keep_best(places);
        best.set(some[i], places);
        if (std::ssize(places) < k && depth < available) still.push_back(some[i]);
      }
    }
    waiting = std::move(still);
  }
  deliver(0, best.rows, best.distances);
}

}  // namespace reidsdk
