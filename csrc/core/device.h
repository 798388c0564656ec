// The few kernels that a CPU and a GPU each implement. Everything else in core/ is built on them.
//
// Every device gives the same bits, because sums have one order. For rows a and b, lane l of 8
// starts at zero and takes columns l, l + 8, l + 16, ... in turn, by
//     lane = fma(a, b, lane)             for dot(a, b)
//     lane = fma(a - b, a - b, lane)     for squares(a, b)
// and the total is ((l0 + l4) + (l2 + l6)) + ((l1 + l5) + (l3 + l7)). Nothing else is contracted.
//
// Rows and Buffers are in the device's memory; spans and vectors are in the host's. All methods may
// be called from many threads at once, and their effects are visible to any later call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "reidsdk/vectors.h"

namespace reidsdk {

using std::int32_t;
using std::int64_t;

constexpr int64_t kLanes = 8;
constexpr int32_t kNoRow = -1;  // an empty place among results, at an infinite distance
constexpr int64_t round_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

// Memory on a device, aligned to 64 bytes or more and freed with its last owner.
using Buffer = std::shared_ptr<void>;

// A view of float32 rows. `width` and `stride` are multiples of kLanes; padding columns are zero.
struct Rows {
  float* data = nullptr;
  int64_t count = 0;
  int64_t width = 0;
  int64_t stride = 0;

  Rows slice(int64_t first, int64_t rows) const {
    return {data + first * stride, rows, width, stride};
  }
  Rows columns(int64_t first, int64_t columns) const {
    return {data + first, count, columns, stride};
  }
};

// List i is rows[starts[i] .. starts[i + 1]), each with a value: a weight or a distance.
struct Lists {
  std::vector<int64_t> starts{0};
  std::vector<int32_t> rows;
  std::vector<float> values;

  int64_t count() const { return static_cast<int64_t>(starts.size()) - 1; }
  std::span<const int32_t> rows_of(int64_t i) const {
    return std::span(rows).subspan(starts[i], starts[i + 1] - starts[i]);
  }
  std::span<const float> values_of(int64_t i) const {
    return std::span(values).subspan(starts[i], starts[i + 1] - starts[i]);
  }
  void push(int32_t row, float value) {
    rows.push_back(row);
    values.push_back(value);
  }
  void clear() { starts.resize(1), rows.clear(), values.clear(); }
  void close() { starts.push_back(static_cast<int64_t>(rows.size())); }
};

// A device's narrow copy of some rows, from which it bounds their distances. It changes the cost of
// a scan and never its result. It is not updated while a scan uses it.
class Sketch {
 public:
  virtual ~Sketch() = default;
  // Catches up with `rows`, which may have moved and grown. Of the rows seen before, only `changed`
  // hold other values now. Removed rows come as zeros.
  virtual void update(Rows rows, std::span<const int32_t> changed) = 0;
};

// Distances from each query q to each row g:
//     kProduct      max(0, (query_bias[q] + row_bias[g]) - dot(q, g))
//     kEuclidean    sqrt(squares(q, g))
struct Scan {
  enum Form { kProduct, kEuclidean };

  Form form = kProduct;
  Rows queries;
  Rows rows;                          // all of the sketch's, or the first so many
  const Sketch* sketch = nullptr;     // of `rows`; top_k and within need it
  std::span<const float> query_bias;  // one a query, with kProduct
  std::span<const float> row_bias;    // one a row, or empty for zeros
  // Bit g % 8 of byte g / 8 is set if top_k and within may return row g. Empty: every row.
  std::span<const std::uint8_t> allowed;
  std::span<const int32_t> groups = {};  // top_groups alone: one for each allowed row

  Scan of_queries(int64_t first, int64_t count) const {
    Scan part = *this;
    part.queries = queries.slice(first, count);
    if (!query_bias.empty()) part.query_bias = query_bias.subspan(first, count);
    return part;
  }
};

// Takes the results of a run of queries from `first` on, as (queries, k) matrices that it may
// change and must not keep. It is called on the caller's thread, for each run in turn.
using Deliver =
    std::function<void(int64_t first, std::span<int32_t> rows, std::span<float> distances)>;

class Device {
 public:
  virtual ~Device() = default;

  // Uninitialised memory. Throws ResourceError where there is too little.
  virtual Buffer allocate(std::size_t bytes) const = 0;
  // The best distance between rows of this width.
  virtual int64_t stride(int64_t width) const { return width; }
  // The fewest queries of a block that repay a scan's fixed costs. The default suits a GPU.
  virtual int64_t worthy_queries() const { return 1 << 14; }
  virtual std::unique_ptr<Sketch> sketch() const = 0;

  // Copies `from` into `to`, pads it with zeros, and returns each row's sum of squares, taken in
  // float64 in the lanes' order. With `normalise`, x becomes float(x * (1 / sqrt(that sum))).
  // The caller refuses rows whose sum is not finite.
  virtual std::vector<double> load(Vectors from, bool normalise, Rows to) const = 0;
  // Copies the first `columns` of each row to contiguous host memory.
  virtual void store(Rows from, int64_t columns, float* to) const = 0;
  // The same for the whole width of a few rows.
  virtual void fetch(Rows from, std::span<const int32_t> rows, float* to) const;
  // Copies between views of one shape.
  virtual void copy(Rows from, Rows to) const = 0;

  // For list i, x starts as zeros, or as its target if `accumulate`; takes
  // x = fma(value, from[row], x) for each entry in turn; is normalised as in `load` if asked,
  // unless it is zero; and is written to to[targets[i]], or to to[i] if `targets` is empty.
  struct Combine {
    std::span<const int32_t> targets = {};
    bool accumulate = false;
    bool normalise = false;
  };
  virtual void combine(Rows from, const Lists& lists, Rows to, Combine how) const = 0;

  // to[i][j] = dot(a[i], b[j]), where to.width == b.count.
  virtual void products(Rows a, Rows b, Rows to) const = 0;
  // Sets the value of each entry of list i to dot(a[i], b[its row]).
  virtual void list_products(Rows a, Rows b, Lists& lists) const = 0;

  // Every distance of the scan, as a contiguous (queries, rows) matrix in host memory.
  virtual void distances(const Scan& scan, float* to) const = 0;
  // Each query's k nearest allowed rows, nearest first, ties to the lower row. k is at least 1 and
  // at most the number of rows allowed. A GPU works on the next run while one is delivered.
  virtual void top_k(const Scan& scan, int64_t k, const Deliver& deliver) const = 0;
  // The same for the nearest row of each of the k nearest groups, of which there may be fewer.
  virtual void top_groups(const Scan& scan, int64_t k, const Deliver& deliver) const;
  // For each query, in any order, the allowed rows g at a distance under limits[g]. kProduct only.
  virtual Lists within(const Scan& scan, std::span<const float> limits) const = 0;
  // top_k, and `within` for as many of the first rows as have limits. The CPU does both in one
  // pass.
  virtual Lists top_k_within(const Scan& scan, int64_t k, const Deliver& deliver,
                             std::span<const float> limits) const;
};

// `threads` is at least 1.
std::unique_ptr<Device> cpu_device(int threads);
// Throws DeviceError if this build has no CUDA or that GPU cannot be used. The threads copy.
std::unique_ptr<Device> cuda_device(int gpu, int threads = 1);

}  // namespace reidsdk
