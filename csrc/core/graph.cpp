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
  stamps_.resize(count, stamp_);
  degree_ = degree;
}

void Graph::repair(const Collection& collection, int64_t degree) {
  if (current(collection, degree)) return;
  const int64_t count = collection.rows().count;
  resize(count, std::max(degree, degree_));

  // Lists that lost a neighbour are searched again; the others take what they want of the new rows.
  RowSet intact = collection.live;
  for (int32_t row : lost_) intact.erase(row);
  std::vector<int32_t> searched;
  const auto is_live = [&](int32_t row) { return collection.live.has(row); };
  const bool lossless = lost_.empty() && removed_ == count - collection.live_count;
  for (int64_t row = lossless ? covered_ : 0; row < count; ++row) {
    if (!collection.live.has(row)) {
      if (std::exchange(lengths_[row], 0)) stamps_[row] = stamp_;
    } else if (row >= covered_ || !intact.has(row) ||
               !std::ranges::all_of(neighbours(row, degree_), is_live)) {
      intact.erase(row);
      searched.push_back(static_cast<int32_t>(row));
    }
  }
  search(collection, searched);
  if (std::ssize(searched) < collection.live_count) {
    offer(collection, {std::ranges::lower_bound(searched, covered_), searched.end()}, intact);
  }
  lost_.clear();
  covered_ = count;
  removed_ = count - collection.live_count;
  version_ = collection.version;
}

void Graph::search(const Collection& collection, std::span<const int32_t> which) {
  // Consecutive rows are searched where they lie; others are gathered, a bounded number at a time.
  const bool consecutive = !which.empty() && which.back() - which.front() < std::ssize(which);
  const int64_t block = consecutive ? 1 << 16 : std::max<int64_t>(192, 8e6 / collection.dimension);
  for (int64_t first = 0; first < std::ssize(which); first += block) {
    const auto some = which.subspan(first, std::min(block, std::ssize(which) - first));
    const Matrix gathered =
        gather(collection.device, collection.rows(), consecutive ? some.first(0) : some);
    const Nearest found = collection.nearest(
        consecutive ? collection.rows().slice(some[0], std::ssize(some)) : gathered.rows(),
        degree_ + 1);
    for (int64_t i = 0; i < std::ssize(some); ++i) {
      const int64_t row = some[i];
      int32_t length = 0;
      for (int64_t j = i * found.k; j < (i + 1) * found.k && length < degree_; ++j) {
        if (found.rows[j] == row) continue;
        rows_[row * degree_ + length] = found.rows[j];
        distances_[row * degree_ + length++] = found.distances[j];
      }
      lengths_[row] = length;
      stamps_[row] = stamp_;
    }
  }
}

void Graph::offer(const Collection& collection, std::span<const int32_t> added,
                  const RowSet& takers) {
  // Few at a time, since each may in the worst case be wanted by every row.
  constexpr int64_t kBlock = 96;
  const std::vector<float> ones(kBlock, 1);
  std::vector<float> limits(added.empty() ? 0 : lengths_.size());
  for (int64_t first = 0; first < std::ssize(added); first += kBlock) {
    for (int64_t row = 0; row < covered_; ++row) {
      constexpr float kAnyDistance = 4;
      limits[row] = lengths_[row] < degree_ ? kAnyDistance : distances_[(row + 1) * degree_ - 1];
    }
    const auto some = added.subspan(first, std::min(kBlock, std::ssize(added) - first));
    const Matrix queries = gather(collection.device, collection.rows(), some);
    const Lists wanted = collection.device.within(
        collection.table.scan(queries.rows(), std::span(ones).first(some.size()), takers.bits()),
        limits);
    for (int64_t i = 0; i < wanted.count(); ++i) {
      for (int64_t j = wanted.starts[i]; j < wanted.starts[i + 1]; ++j) {
        insert(wanted.rows[j], some[i], wanted.values[j]);
      }
    }
  }
}

void Graph::insert(int64_t row, int32_t neighbour, float distance) {
  int32_t* rows = rows_.data() + row * degree_;
  float* distances = distances_.data() + row * degree_;
  int64_t place = lengths_[row];
  while (place &&
         std::pair(distance, neighbour) < std::pair(distances[place - 1], rows[place - 1])) {
    --place;
  }
  // An interrupted repair may have put it there already.
  if (place == degree_ || (place && rows[place - 1] == neighbour)) return;
  if (lengths_[row] < degree_) ++lengths_[row];
  std::shift_right(rows + place, rows + lengths_[row], 1);
  std::shift_right(distances + place, distances + lengths_[row], 1);
  rows[place] = neighbour;
  distances[place] = distance;
  stamps_[row] = stamp_;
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
  for (float& value : lists.values) value = std::max(0.f, 1 - value);
  restored.rows_ = std::move(lists.rows);
  restored.distances_ = std::move(lists.values);
  *this = std::move(restored);
}

std::vector<int32_t> Graph::touched(int64_t since, int64_t fan, int hops) const {
  const int64_t count = std::ssize(stamps_);
  std::vector<std::uint8_t> marked(count);
  for (int64_t row = 0; row < count; ++row) marked[row] = stamps_[row] > since;
  for (int hop = 0; hop < hops; ++hop) {
    const std::vector<std::uint8_t> before = marked;
    for (int64_t row = 0; row < count; ++row) {
      std::uint8_t mark = before[row];
      if (mark) continue;
      for (int32_t neighbour : neighbours(row, fan)) mark |= before[neighbour];
      marked[row] = mark;
    }
  }
  std::vector<int32_t> rows;
  for (int64_t row = 0; row < count; ++row) {
    if (marked[row]) rows.push_back(static_cast<int32_t>(row));
  }
  return rows;
}

}  // namespace reidsdk
