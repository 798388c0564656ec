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

int64_t RowSet::count() const {
  int64_t count = 0;
  for (std::uint8_t byte : bits_) count += std::popcount(byte);
  return count;
}

}  // namespace reidsdk
