// Exact float32 scores, summed in the order of core/device.h. Two neighbouring threads share each
// pair of rows: the even one holds lanes 0 to 3 of the sum, and the odd one lanes 4 to 7.
#pragma once

#include "cuda/kernels/warp.cuh"

namespace reidsdk::cuda {

template <bool kSquares>
__device__ float4 add_terms(float4 lanes, float4 a, float4 b) {
  if constexpr (kSquares) a = b = {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w};
  return {fmaf(a.x, b.x, lanes.x), fmaf(a.y, b.y, lanes.y), fmaf(a.z, b.z, lanes.z),
          fmaf(a.w, b.w, lanes.w)};
}

__device__ inline float total(float4 lanes) {
  const auto both = [](float lane) { return lane + __shfl_xor_sync(kWholeWarp, lane, 1); };
  const float x = both(lanes.x), y = both(lanes.y), z = both(lanes.z), w = both(lanes.w);
  return (x + z) + (y + w);
}

// This thread's half of each kLanes columns of a row.
__device__ inline const float* own_half(const Rows& rows, int64_t row) {
  return rows.data + row * rows.stride + threadIdx.x % 2 * 4;
}

// The whole warp must call this. Threads with no pair give a `width` of 0.
template <bool kSquares>
__device__ float pair_sum(const float* a, const float* b, int64_t width) {
  constexpr int kBatch = 8;  // reads in flight: the rows are scattered, so latency is the cost
  float4 lanes{};
  int64_t column = 0;
#pragma unroll 1
  for (; column + kBatch * kLanes <= width; column += kBatch * kLanes) {
    float4 batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) batch[i] = load4(b + column + i * kLanes);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      lanes = add_terms<kSquares>(lanes, load4(a + column + i * kLanes), batch[i]);
    }
  }
#pragma unroll 1
  for (; column < width; column += kLanes) {
    lanes = add_terms<kSquares>(lanes, load4(a + column), load4(b + column));
  }
  return total(lanes);
}

__device__ inline float to_distance(const Metric& metric, int64_t query, int64_t row, float sum) {
  if (metric.euclidean) return sqrtf(sum);
  const float row_bias = metric.row_bias ? metric.row_bias[row] : 0.0f;
  return at_least_zero((metric.query_bias[query] + row_bias) - sum);
}

// The block calls keep(i, sum) for the sum of a's row `query` with b's row row_at(i), i < count.
template <class RowAt, class Keep>
__device__ void sum_list(const Rows& a, int64_t query, const Rows& b, bool squares, int64_t count,
                         RowAt row_at, Keep keep) {
  const int pair = threadIdx.x % kWarp / 2;
  for (int64_t first = threadIdx.x / 2 - pair; first < count; first += blockDim.x / 2) {
    const int64_t i = first + pair, width = i < count ? a.width : 0;
    // Only the even thread touches entry i, so `keep` may overwrite what `row_at` reads.
    const bool owner = i < count && threadIdx.x % 2 == 0;
    const int32_t row = __shfl_sync(kWholeWarp, owner ? row_at(i) : 0, 2 * pair);
    const float *left = own_half(a, query), *right = own_half(b, row);
    const float sum =
        squares ? pair_sum<true>(left, right, width) : pair_sum<false>(left, right, width);
    if (owner) keep(i, row, sum);
  }
}

// The block writes the exact key of each of `from` to `to`, which may be the same place.
__device__ inline void score_keys(const Metric& metric, int64_t query, const Key* from,
                                  int64_t count, Key* to) {
  sum_list(
      metric.queries, query, metric.rows, metric.euclidean, count,
      [&](int64_t i) { return row_of(from[i]); },
      [&](int64_t i, int32_t row, float sum) {
        to[i] = make_key(to_distance(metric, query, row, sum), row);
      });
}

// A block a list.
__global__ void __launch_bounds__(kThreads, 3) score_lists(const ListProducts job) {
  const int64_t start = job.lists.starts[blockIdx.x];
  sum_list(
      job.a, blockIdx.x, job.b, false, job.lists.starts[blockIdx.x + 1] - start,
      [&](int64_t i) { return job.lists.rows[start + i]; },
      [&](int64_t i, int32_t, float sum) { job.lists.values[start + i] = sum; });
}

// A block a query.
__global__ void __launch_bounds__(kThreads, 3) score_candidates(const ScoreCandidates job) {
  const int64_t query = blockIdx.x;
  score_keys(job.metric, query, job.found.keys + query * job.found.stride, job.found.counts[query],
             job.to + job.starts[query]);
}

// A pair of threads scores 4 x 4 pairs, a warp 16 x 16, and a block 32 queries by 64 rows. Their
// columns pass through shared memory 32 at a time, the next ones being read meanwhile.
constexpr int kScoreQueries = 32, kScoreRows = 64;

template <bool kSquares>
__global__ void __launch_bounds__(kThreads, 2) score_all(const ScoreAll job) {
  constexpr int kColumns = 32, kQuads = kColumns / 4, kRead = kThreads / kQuads;
  constexpr int kReads = (kScoreQueries + kScoreRows) / kRead;
  static_assert(kRead == kScoreQueries);
  // The padding puts the four lines that a warp reads at once in different banks.
  __shared__ float4 lines[2][kScoreQueries + kScoreRows][kQuads + 2];

  const Metric& metric = job.metric;
  const int width = metric.rows.width, warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const unsigned tiles = divide_up(job.count, kScoreQueries);
  const int64_t block_item = int64_t{blockIdx.x % tiles} * kScoreQueries;
  const int64_t block_row = int64_t{blockIdx.x / tiles} * kScoreRows;
  const auto query_of = [&](int64_t item) { return job.chosen ? job.chosen[item] : item; };

  const int line = threadIdx.x / kQuads, quad = threadIdx.x % kQuads;
  const float* sources[kReads] = {metric.queries.data +
                                  metric.queries.stride *
                                      query_of(lesser(block_item + line, job.count - 1))};
#pragma unroll
  for (int i = 1; i < kReads; ++i) {
    const int64_t row = lesser(block_row + (i - 1) * kRead + line, metric.rows.count - 1);
    sources[i] = metric.rows.data + row * metric.rows.stride;
  }
  float4 coming[kReads] = {};
  const auto read = [&](int column) {
#pragma unroll
    for (int i = 0; i < kReads; ++i) {
      if (column + 4 * quad < width) coming[i] = load4(sources[i] + column + 4 * quad);
    }
  };

  const int own_item = warp / 4 * 16 + lane / 8, own_row = warp % 4 * 16 + lane / 2 % 4;
  const bool busy = block_item + warp / 4 * 16 < job.count;
  float4 lanes[4][4] = {};
  read(0);
#pragma unroll 1
  for (int column = 0; column < width; column += kColumns) {
    auto& tile = lines[column / kColumns % 2];
#pragma unroll
    for (int i = 0; i < kReads; ++i) tile[i * kRead + line][quad] = coming[i];
    __syncthreads();
    read(column + kColumns);
#pragma unroll
    for (int step = 0; step < kColumns / kLanes; ++step) {
      if (!busy || column + step * kLanes >= width) break;
      float4 b[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) b[j] = tile[kScoreQueries + own_row + 4 * j][2 * step + lane % 2];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float4 a = tile[own_item + 4 * i][2 * step + lane % 2];
#pragma unroll
        for (int j = 0; j < 4; ++j) lanes[i][j] = add_terms<kSquares>(lanes[i][j], a, b[j]);
      }
    }
  }
  if (!busy) return;

  float sums[8];  // each thread of a pair writes half
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float even = total(lanes[i / 2][i % 2 * 2]), odd = total(lanes[i / 2][i % 2 * 2 + 1]);
    sums[i] = lane % 2 ? odd : even;
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int64_t item = block_item + own_item + 4 * (i / 2);
    const int64_t row = block_row + own_row + 4 * (i % 2 * 2 + lane % 2);
    if (item >= job.count || row >= metric.rows.count) continue;
    const int64_t at = item * job.stride + row;
    const float score = job.output == ScoreAll::kProducts
                            ? sums[i]
                            : to_distance(metric, query_of(item), row, sums[i]);
    if (job.output == ScoreAll::kKeys) {
      // A row that is not allowed sorts after every distance, infinity included.
      static_cast<Key*>(job.to)[at] =
          make_key(score, row) | (is_allowed(metric, row) ? 0 : Key{kWholeWarp} << 32);
    } else {
      static_cast<float*>(job.to)[at] = score;
    }
  }
}

}  // namespace reidsdk::cuda
