// The arguments of each kernel, and a function that queues it. The GPU can reach every pointer.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "core/device.h"
#include "core/filter.h"

namespace reidsdk::cuda {

// A distance of zero or more in the high half and a row in the low half, so that keys differ and
// sort nearest first, ties to the lower row.
using Key = unsigned long long;

// Codes are int8, in steps of kStep columns. Within a step, a panel's rows lie together.
constexpr int kStep = 64;
constexpr int kRowPanel = 8;
constexpr int kQueryPanel = 64;
// A warp bounds this many panels of rows, and in a sample keeps this many minima a query.
constexpr int kWarpPanels = 4;
// The most keys that are sorted in shared memory.
constexpr int kSharedKeys = 2048;

// What the bound needs to know of a row or a query besides its codes: see kernels/bounds.cuh.
struct alignas(16) RowTerms {
  float scale, error, norm, along;
};
struct alignas(16) QueryTerms {
  float scale, error, norm, along, lower, upper;
};

// A Scan whose spans are on the GPU; an empty one is null.
struct Metric {
  Rows queries, rows;
  bool euclidean = false;
  const float* query_bias = nullptr;
  const float* row_bias = nullptr;
  const std::uint8_t* allowed = nullptr;
};

struct DeviceLists {
  int64_t count;
  const int64_t* starts;
  const int32_t* rows;
  float* values;
};

// Device::load, for `count` rows. With `targets`, row i is row targets[i] on both sides.
struct Load {
  const float* from;
  int64_t count, dimension, stride;
  const int32_t* targets;
  bool normalise;
  Rows to;
  double* sums;  // may be null
};

struct Combine {
  Rows from;
  DeviceLists lists;
  const int32_t* targets;
  bool accumulate;
  Rows to;
};

// Every exact score of `count` queries: those in `chosen`, or else the first.
struct ScoreAll {
  enum Output { kProducts, kDistances, kKeys };
  Metric metric;
  const int32_t* chosen;
  int64_t count;
  Output output;
  void* to;
  int64_t stride;
};

struct ListProducts {
  Rows a, b;
  DeviceLists lists;
};

// Codes `count` rows: those in `chosen`, or else those from `first` on.
struct CodeRows {
  Rows rows;
  const int32_t* chosen;
  int64_t first, count;
  const float* centre;
  std::uint32_t* codes;
  RowTerms* terms;
};

// Codes the queries, fills their last panel with zeros, and zeroes `counts` and `thresholds`.
struct CodeQueries {
  Metric metric;
  const float* centre;
  std::uint32_t* codes;
  QueryTerms* terms;
  float* thresholds;
  int32_t* counts;
};

struct Coded {
  Metric metric;
  const std::uint32_t* query_codes;
  const QueryTerms* query_terms;
  const std::uint32_t* row_codes;
  const RowTerms* row_terms;
};

// Takes `groups` panels, evenly spread, deals their rows into `groups` groups, and writes each
// group's least upper bound as a (queries, groups) matrix. `groups` is a multiple of kWarpPanels.
struct Sample {
  Coded coded;
  int64_t groups;
  float* minima;
};

struct Threshold {
  const float* minima;
  int64_t queries, groups, k;
  float* thresholds;
};

// Query q's keys start at keys[q * stride]. Of its counts[q] candidates, `room` at most are kept.
struct Candidates {
  Key* keys;
  int64_t stride;
  int32_t* counts;
  int32_t room;
};

// Collects each allowed row whose lower bound, less its limit if there are limits, is not over the
// query's threshold.
struct Filter {
  Coded coded;
  const float* limits;
  const float* thresholds;
  Candidates found;
};

// Replaces the candidates by exact keys that include the k nearest. These start k places earlier.
// A query that had more candidates than room is left with none.
struct Rescore {
  Metric metric;
  Candidates found;
  int64_t k;
};

// Writes the exact key of each of query q's candidates, from to[starts[q]] on.
struct ScoreCandidates {
  Metric metric;
  Candidates found;
  const int64_t* starts;
  Key* to;
};

// Cuts each query's `count` keys into `parts` parts of k or more, and keeps the k least of each.
struct Narrow {
  const Key* keys;
  int64_t queries, count, parts, k;
  Key* to;
};

// Writes each query's k least keys in order, or rows of -1 for a query with no keys.
// Without `counts` each has `stride` keys, and past kSharedKeys that must be k.
struct Select {
  Key* keys;
  const int32_t* counts;
  int64_t queries, stride, k;
  int32_t* rows = nullptr;
  float* distances = nullptr;
};

// The windows travel as arguments, which spares a copy and its buffer.
struct Crop {
  static constexpr int kWindows = 128;
  Image frame;
  int height, width, count;
  std::uint8_t* crops;
  filter::Window windows[kWindows];
};

cudaError_t launch(cudaStream_t, const Load&);
cudaError_t launch(cudaStream_t, const Combine&);
cudaError_t launch(cudaStream_t, const ScoreAll&);
cudaError_t launch(cudaStream_t, const ListProducts&);
cudaError_t launch(cudaStream_t, const CodeRows&);
cudaError_t launch(cudaStream_t, const CodeQueries&);
cudaError_t launch(cudaStream_t, const Sample&);
cudaError_t launch(cudaStream_t, const Threshold&);
cudaError_t launch(cudaStream_t, const Filter&);
cudaError_t launch(cudaStream_t, const Rescore&);
cudaError_t launch(cudaStream_t, const ScoreCandidates&);
cudaError_t launch(cudaStream_t, const Narrow&);
cudaError_t launch(cudaStream_t, const Select&);
cudaError_t launch(cudaStream_t, const Crop&);

}  // namespace reidsdk::cuda
