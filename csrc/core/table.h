// Rows that live on a device.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "core/device.h"
#include "core/memory.h"
#include "reidsdk/index.h"

namespace reidsdk {

template <class Value>
Array<Value> new_array(int64_t rows, int64_t columns) {
  require_memory(static_cast<double>(rows) * static_cast<double>(columns) * sizeof(Value),
                 "the result");
  Buffer buffer = allocate_result(rows * columns * sizeof(Value));
  auto* values = static_cast<Value*>(buffer.get());
  return {std::shared_ptr<Value[]>(std::move(buffer), values), rows, columns};
}

// Owns rows, whose values start undefined.
class Matrix {
 public:
  Matrix(const Device& device, int64_t count, int64_t dimension);

  // Keeps the values of the rows that remain.
  void resize(int64_t count);
  void reserve(int64_t capacity);
  const Rows& rows() const { return rows_; }
  const Device& device() const { return *device_; }

 private:
  const Device* device_;
  Buffer buffer_;
  Rows rows_;
  int64_t capacity_ = 0;
};

// One list for each of `rows`, holding that row alone. For Device::combine it is a gather.
Lists single_lists(std::span<const int32_t> rows, float weight = 1);
std::vector<int32_t> row_range(int64_t begin, int64_t end);
Matrix gather(const Device& device, Rows from, std::span<const int32_t> rows);

// For each of `a`, a list of its k `found` rows of `b`, kNoRow aside, and its products with them.
Lists products_with(const Device& device, Rows a, Rows b, std::span<const int32_t> found,
                    int64_t k);

inline float cosine_distance(float cosine) { return std::max(0.f, 1 - cosine); }

// Runs of at most `size` rows.
std::vector<std::span<const int32_t>> blocks_of(std::span<const int32_t> rows, int64_t size);

// A scan of some of another's queries.
class ScanOfSome : public Scan {
 public:
  ScanOfSome(const Device& device, const Scan& whole, std::span<const int32_t> which);
  ScanOfSome(const ScanOfSome&) = delete;

 private:
  const Matrix gathered_;
  std::vector<float> bias_;
};

int64_t count_bits(std::span<const std::uint8_t> bits);

// A set of row numbers, as Scan::allowed takes it.
class RowSet {
 public:
  // Makes room for rows under `count`; new rows are outside the set.
  void resize(int64_t count) { bits_.resize(round_up(count, 8) / 8); }
  bool has(int64_t row) const { return bits_[row / 8] >> row % 8 & 1; }
  void insert(int64_t row) { bits_[row / 8] |= static_cast<std::uint8_t>(1 << row % 8); }
  void erase(int64_t row) { bits_[row / 8] &= static_cast<std::uint8_t>(~(1 << row % 8)); }
  // Keeps the rows whose flag is set; there may be fewer flags than rows.
  void intersect(std::span<const bool> flags);
  // Keeps the rows under `end`.
  void cut(int64_t end);
  int64_t count() const { return count_bits(bits_); }
  int64_t count_under(int64_t end) const;
  std::span<const std::uint8_t> bits() const { return bits_; }

 private:
  std::vector<std::uint8_t> bits_;
};

// Rows that can be scanned. After writing to them, call `changed` before the next scan.
class Table : public Matrix {
 public:
  Table(const Device& device, int64_t dimension)
      : Matrix(device, 0, dimension), sketch_(device.sketch()) {}

  // Rows added since the last call need not be named.
  void changed(std::span<const int32_t> which) { sketch_->update(rows(), which); }

  Scan scan(Rows queries, std::span<const float> query_bias,
            std::span<const std::uint8_t> allowed) const {
    return {Scan::kProduct, queries, rows(), sketch_.get(), query_bias, {}, allowed};
  }

 private:
  std::unique_ptr<Sketch> sketch_;
};

}  // namespace reidsdk
