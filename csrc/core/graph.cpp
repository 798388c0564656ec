#include "core/graph.h"

#include <string>
#include <utility>

namespace reidsdk {

void Graph::resize(int64_t count, int64_t degree) {
  if (count * degree > std::ssize(rows_)) {
    require_memory(8.0 * static_cast<double>(count * degree - std::ssize(rows_)), "the graph");
  }
  version_ = -1;
  ++stamp_;
  if (degree != degree_) {
    covered_ = degree_ = 0;
    lengths_.clear();
    stamps_.clear();
    lost_.clear();
  }
  rows_.resize(count * degree);
  distances_.resize(count * degree);
  lengths_.resize(count);
  limits_.resize(count);
  stamps_.resize(count, stamp_);
  degree_ = degree;
}

int64_t Graph::repair(const Collection& collection, int64_t degree, const Stint& stint) {
  // A block is compared with itself both ways, so it is kept small beside the rows before it.
  constexpr int64_t kSmallBlock = 768, kBlockShare = 8;
  // Values of rows that are copied at once, unless so few rows would not pay for a scan.
  constexpr int64_t kBlockValues = 8'000'000, kWorthyBlock = 192;
  if (current(collection, degree)) return 0;
  const int64_t count = collection.rows().count;
  resize(count, std::max(degree, degree_));
  note_losses(collection);
  const int64_t worthy = collection.device.worthy_queries();
  if (!pace_) pace_.emplace(worthy);
  const int64_t largest = std::max(kWorthyBlock, kBlockValues / collection.dimension);
  const auto mend = [&](int64_t most) {
    const int64_t some = std::min({most, largest, std::ssize(lost_)});
    search(collection, std::span(lost_).last(some), covered_, 0);
    lost_.resize(lost_.size() - some);
    return some;
  };
  const auto join = [&](int64_t most) {
    const int64_t some = std::min(
        {most, largest, std::max({worthy, kSmallBlock, covered_ / kBlockShare}), count - covered_});
    std::vector<int32_t> rows = row_range(covered_, covered_ + some);
    std::erase_if(rows, [&](int32_t row) { return !collection.live.has(row); });
    search(collection, rows, covered_ + some, covered_);
    covered_ += some;
    return some;
  };
  while (!lost_.empty() || covered_ < count) {
    if (stint.over()) return std::ssize(lost_) + count - covered_;
    lost_.empty() ? pace_->run(stint, join) : pace_->run(stint, mend);
  }
  version_ = collection.version;
  return 0;
}

void Graph::note_losses(const Collection& collection) {
  const int64_t removed = collection.rows().count - collection.live_count;
  if (removed == removed_) return;
  const auto is_live = [&](int32_t row) { return collection.live.has(row); };
  std::vector<int32_t> lost;
  for (int32_t row = 0; row < covered_; ++row) {
    if (!is_live(row)) {
      if (std::exchange(lengths_[row], 0)) note_change(row);
    } else if (!std::ranges::all_of(neighbours(row, degree_), is_live) ||
               (!lengths_[row] && std::ranges::binary_search(lost_, row))) {
      lost.push_back(row);
    }
  }
  lost_ = std::move(lost);
  removed_ = removed;
}

void Graph::search(const Collection& collection, std::span<const int32_t> which, int64_t end,
                   int64_t takers) {
  if (which.empty()) return;
  const Device& device = collection.device;
  const Matrix queries(device, std::ssize(which), collection.dimension);
  device.combine(collection.rows(), single_lists(which, kind_ == kNearest ? 1 : -1), queries.rows(),
                 {});
  const std::vector<float> ones(which.size(), 1);
  Scan scan = collection.table.scan(queries.rows(), ones, collection.live.bits());
  scan.rows.count = end;
  Nearest found(std::ssize(which), std::min(degree_ + 1, collection.live.count_under(end)));
  const Lists wanted =
      device.top_k_within(scan, found.k, found.taker(), std::span(limits_).first(takers));

  // Nothing from here on can fail or be interrupted.
  for (int64_t i = 0; i < std::ssize(which); ++i) {
    const int32_t row = which[i];
    lengths_[row] = 0;
    for (int64_t j = i * found.k; j < (i + 1) * found.k; ++j) {
      if (found.rows[j] != row) insert(row, found.rows[j], found.distances[j]);
    }
    note_change(row);
    for (int64_t j = wanted.starts[i]; j < wanted.starts[i + 1]; ++j) {
      insert(wanted.rows[j], row, wanted.values[j]);
    }
  }
}

void Graph::note_change(int64_t row) {
  constexpr float kAnyDistance = 4;
  stamps_[row] = stamp_;
  limits_[row] = lengths_[row] < degree_ ? kAnyDistance : distances_[(row + 1) * degree_ - 1];
}

void Graph::insert(int64_t row, int32_t neighbour, float distance) {
  int32_t* rows = rows_.data() + row * degree_;
  float* distances = distances_.data() + row * degree_;
  int64_t place = lengths_[row];
  while (place &&
         std::pair(distance, neighbour) < std::pair(distances[place - 1], rows[place - 1])) {
    --place;
  }
  if (place == degree_) return;
  if (lengths_[row] < degree_) ++lengths_[row];
  std::shift_right(rows + place, rows + lengths_[row], 1);
  std::shift_right(distances + place, distances + lengths_[row], 1);
  rows[place] = neighbour;
  distances[place] = distance;
  note_change(row);
}

Array<int32_t> Graph::saved(const Collection& collection) const {
  const Array<int32_t> lists = new_array<int32_t>(covered_, degree_);
  for (int64_t row = 0; row < covered_; ++row) {
    const auto known = neighbours(row, collection.live.has(row) ? degree_ : 0);
    const auto rest = std::ranges::transform(known, lists[row].begin(), [&](int32_t other) {
      return other < covered_ && collection.live.has(other) ? other : -1;
    });
    std::fill(rest.out, lists[row].end(), -1);
  }
  return lists;
}

void Graph::restore(const Collection& collection, const int32_t* neighbours, int64_t count,
                    int64_t degree) {
  if (count < 0 || count > collection.rows().count || degree < 0 || degree > kMaxNeighbours) {
    throw InputError("a graph of " + std::to_string(count) + " x " + std::to_string(degree) +
                     " does not fit an index of " + std::to_string(collection.rows().count) +
                     " rows");
  }
  if (!count || !degree) return;
  Graph restored;
  restored.stamp_ = stamp_;
  restored.resize(count, degree);
  restored.covered_ = count;
  restored.removed_ = -1;

  Lists lists{std::vector<int64_t>(count + 1), {}, std::move(restored.distances_)};
  lists.rows = std::move(restored.rows_);
  for (int64_t row = 0; row < count; ++row) {
    restored.lengths_[row] = static_cast<int32_t>(degree);
    for (int64_t j = row * degree; j < (row + 1) * degree; ++j) {
      if (neighbours[j] < -1 || neighbours[j] >= count || neighbours[j] == row) {
        throw InputError("row " + std::to_string(row) + " of the graph cannot have " +
                         std::to_string(neighbours[j]) + " as a neighbour");
      }
      if (neighbours[j] < 0) restored.lengths_[row] = 0;
      lists.rows[j] = std::max(neighbours[j], 0);
    }
    if (!restored.lengths_[row]) restored.lost_.push_back(static_cast<int32_t>(row));
    lists.starts[row + 1] = (row + 1) * degree;
  }
  collection.device.list_products(collection.rows().slice(0, count), collection.rows(), lists);
  for (float& value : lists.values) value = cosine_distance(value);
  restored.rows_ = std::move(lists.rows);
  restored.distances_ = std::move(lists.values);
  for (int64_t row = 0; row < count; ++row) restored.note_change(row);
  *this = std::move(restored);
}

std::vector<int32_t> Graph::touched(int64_t since, int64_t fan) const {
  std::vector<std::uint8_t> changed(stamps_.size());
  std::ranges::transform(stamps_, changed.begin(), [&](int64_t stamp) { return stamp > since; });
  std::vector<int32_t> rows;
  for (int32_t row = 0; row < std::ssize(changed); ++row) {
    std::uint8_t mark = changed[row];
    for (int32_t neighbour : neighbours(row, fan)) mark |= changed[neighbour];
    if (mark) rows.push_back(row);
  }
  return rows;
}

}  // namespace reidsdk
