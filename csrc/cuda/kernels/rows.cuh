// Loading, normalising and combining rows.
#pragma once

#include "cuda/kernels/warp.cuh"

namespace reidsdk::cuda {

// A thread for each of a row's kLanes lanes. It may work in place.
__global__ void __launch_bounds__(kThreads) load_rows(const Load job) {
  const int64_t item = thread_in_grid() / kLanes;
  const int lane = threadIdx.x % kLanes;
  const bool real = item < job.count;
  const int64_t row = !real ? 0 : job.targets ? job.targets[item] : item;
  const int64_t dimension = real ? job.dimension : 0;
  const float* from = job.from + row * job.stride;

  // Reads come in batches so that a lone query waits for memory a few times, not once a column.
  constexpr int kBatch = 16;
  float batch[kBatch];
  const auto read = [&](int64_t first) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      batch[i] = first + i * kLanes < dimension ? from[first + i * kLanes] : 0.0f;
    }
  };

  double sum = 0;
  for (int64_t first = lane; first < dimension; first += kBatch * kLanes) {
    read(first);
#pragma unroll
    for (const double value : batch) sum = fma(value, value, sum);
  }
  for (int step = kLanes / 2; step > 0; step /= 2) sum += __shfl_xor_sync(kWholeWarp, sum, step);
  if (!real) return;
  if (job.sums && lane == 0) job.sums[item] = sum;

  const double factor = job.normalise && sum > 0 ? 1 / sqrt(sum) : 1;
  float* to = job.to.data + row * job.to.stride;
  for (int64_t first = lane; first < job.to.width; first += kBatch * kLanes) {
    read(first);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int64_t column = first + i * kLanes;
      if (column < job.to.width) to[column] = static_cast<float>(batch[i] * factor);
    }
  }
}

// A thread for each four columns of each list's sum.
__global__ void __launch_bounds__(kThreads) combine_rows(const Combine job) {
  const int64_t quads = job.to.width / 4;
  const int64_t list = thread_in_grid() / quads, column = thread_in_grid() % quads * 4;
  if (list >= job.lists.count) return;
  const int64_t target = job.targets ? job.targets[list] : list;
  auto* to = reinterpret_cast<float4*>(job.to.data + target * job.to.stride + column);
  float4 sum = job.accumulate ? *to : float4{};
  const int64_t end = job.lists.starts[list + 1];
#pragma unroll 4
  for (int64_t entry = job.lists.starts[list]; entry < end; ++entry) {
    const float weight = job.lists.values[entry];
    const float4 row = *reinterpret_cast<const float4*>(
        job.from.data + job.lists.rows[entry] * job.from.stride + column);
    sum = {fmaf(weight, row.x, sum.x), fmaf(weight, row.y, sum.y), fmaf(weight, row.z, sum.z),
           fmaf(weight, row.w, sum.w)};
  }
  *to = sum;
}

}  // namespace reidsdk::cuda
