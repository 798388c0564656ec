#include "core/selection.h"

#include <unordered_set>

namespace reidsdk {

void Selection::keep_best(std::vector<Place>& places) const {
  if (groups.empty() && std::ssize(places) > k) {
    std::nth_element(places.begin(), places.begin() + k, places.end());
    places.resize(k);
  }
  std::sort(places.begin(), places.end());
  if (groups.empty()) return;
  std::unordered_set<int32_t> seen;
  int64_t kept = 0;
  for (int64_t i = 0; i < std::ssize(places) && kept < k; ++i) {
    if (seen.insert(groups[places[i].second]).second) places[kept++] = places[i];
  }
  places.resize(kept);
}

Nearest::Nearest(int64_t queries, int64_t k) : k(k) {
  require_memory(8.0 * static_cast<double>(queries * k), "the neighbours");
  rows.assign(queries * k, kNoRow);
  distances.assign(queries * k, INFINITY);
}

void Nearest::set(int64_t i, std::span<const Place> places) {
  for (int64_t j = 0; j < k; ++j) {
    std::tie(distances[i * k + j], rows[i * k + j]) =
        j < std::ssize(places) ? places[j] : Place(INFINITY, kNoRow);
  }
}

Deliver Nearest::taker() {
  return [this](int64_t first, std::span<int32_t> some_rows, std::span<float> some_distances) {
    std::ranges::copy(some_rows, &rows[first * k]);
    std::ranges::copy(some_distances, &distances[first * k]);
  };
}

}  // namespace reidsdk
