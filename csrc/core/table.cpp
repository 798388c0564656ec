#include "core/table.h"

#include <bit>
#include <cstring>
#include <numeric>
#include <string>

namespace reidsdk {

Matrix::Matrix(const Device& device, int64_t count, int64_t dimension) : device_(&device) {
  rows_.width = round_up(dimension, kLanes);
  rows_.stride = device.stride(rows_.width);
  resize(count);
}

void Matrix::resize(int64_t count) {
  if (count > capacity_) reserve(std::max(count, std::min(capacity_ + capacity_ / 2, kMaxRows)));
  rows_.count = count;
}

void Matrix::reserve(int64_t capacity) {
  if (capacity <= capacity_) return;
  if (capacity > kMaxRows) {
    throw InputError("there can be at most " + std::to_string(kMaxRows) + " rows, not " +
                     std::to_string(capacity));
  }
  Buffer grown = device_->allocate(capacity * rows_.stride * sizeof(float));
  Rows moved = rows_;
  moved.data = static_cast<float*>(grown.get());
  if (rows_.count) device_->copy(rows_, moved);
  buffer_ = std::move(grown);
  rows_ = moved;
  capacity_ = capacity;
}

Lists single_lists(std::span<const int32_t> rows, float weight) {
  Lists lists{std::vector<int64_t>(rows.size() + 1),
              {rows.begin(), rows.end()},
              std::vector<float>(rows.size(), weight)};
  std::iota(lists.starts.begin(), lists.starts.end(), 0);
  return lists;
}

std::vector<int32_t> row_range(int64_t begin, int64_t end) {
  std::vector<int32_t> rows(end - begin);
  std::iota(rows.begin(), rows.end(), static_cast<int32_t>(begin));
  return rows;
}

Matrix gather(const Device& device, Rows from, std::span<const int32_t> rows) {
  Matrix gathered(device, std::ssize(rows), from.width);
  if (!rows.empty()) device.combine(from, single_lists(rows), gathered.rows(), {});
  return gathered;
}

Lists products_with(const Device& device, Rows a, Rows b, std::span<const int32_t> found,
                    int64_t k) {
  Lists lists;
  for (const auto rows : blocks_of(found, k)) {
    lists.rows.insert(lists.rows.end(), rows.begin(), std::ranges::find(rows, kNoRow));
    lists.close();
  }
  lists.values.resize(lists.rows.size());
  if (!lists.rows.empty()) device.list_products(a, b, lists);
  return lists;
}

std::vector<std::span<const int32_t>> blocks_of(std::span<const int32_t> rows, int64_t size) {
  std::vector<std::span<const int32_t>> blocks;
  for (int64_t first = 0; first < std::ssize(rows); first += size) {
    blocks.push_back(rows.subspan(first, std::min(size, std::ssize(rows) - first)));
  }
  return blocks;
}

ScanOfSome::ScanOfSome(const Device& device, const Scan& whole, std::span<const int32_t> which)
    : Scan(whole), gathered_(gather(device, whole.queries, which)) {
  if (!whole.query_bias.empty()) {
    for (int32_t query : which) bias_.push_back(whole.query_bias[query]);
  }
  queries = gathered_.rows();
  query_bias = bias_;
}

int64_t count_bits(std::span<const std::uint8_t> bits) {
  int64_t count = 0;
  std::size_t i = 0;
  for (std::uint64_t word; i + sizeof word <= bits.size(); i += sizeof word) {
    std::memcpy(&word, &bits[i], sizeof word);
    count += std::popcount(word);
  }
  for (; i < bits.size(); ++i) count += std::popcount(bits[i]);
  return count;
}

void RowSet::intersect(std::span<const bool> flags) {
  for (std::size_t i = 0; i < bits_.size(); ++i) {
    std::uint64_t eight = 0;
    if (8 * i + 8 <= flags.size()) {
      std::memcpy(&eight, flags.data() + 8 * i, 8);
    } else if (8 * i < flags.size()) {
      std::memcpy(&eight, flags.data() + 8 * i, flags.size() - 8 * i);
    }
    // Moves "this byte is not zero" to each byte's low bit, and those to the top byte.
    constexpr std::uint64_t kLow = 0x7F7F7F7F7F7F7F7F;
    eight = ((((eight & kLow) + kLow) | eight) & ~kLow) >> 7;
    bits_[i] &= static_cast<std::uint8_t>(eight * 0x0102040810204080 >> 56);
  }
  static_assert(std::endian::native == std::endian::little);
}

int64_t RowSet::count_under(int64_t end) const {
  int64_t count = count_bits(bits().first(end / 8));
  for (int64_t row = end / 8 * 8; row < end; ++row) count += has(row);
  return count;
}

void RowSet::cut(int64_t end) {
  if (end >= 8 * std::ssize(bits_)) return;
  bits_[end / 8] &= static_cast<std::uint8_t>((1 << end % 8) - 1);
  std::fill(bits_.begin() + end / 8 + 1, bits_.end(), 0);
}

}  // namespace reidsdk
