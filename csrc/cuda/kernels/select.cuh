// Choosing the least keys. A block serves one query, and may have any whole number of warps.
#pragma once

#include "cuda/kernels/exact.cuh"

namespace reidsdk::cuda {

// A value that exactly k of the `count` distinct keys do not exceed. It is found by histograms,
// each of one bin of the last, starting from the keys' own range. A kernel may call this once.
template <class KeyAt>
__device__ Key kth_key(int64_t count, int k, KeyAt key_at) {
  constexpr int kBits = 8, kBins = 1 << kBits, kLaneBins = kBins / kWarp;
  __shared__ int bins[kBins];
  __shared__ Key ends[2][kThreads / kWarp];
  __shared__ int chosen, before, inside;

  Key low = ~Key{0}, high = 0;
#pragma unroll 4
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
    const Key key = key_at(i);
    low = lesser(low, key), high = greater(high, key);
  }
  low = across_warp(low, lesser<Key>), high = across_warp(high, greater<Key>);
  if (threadIdx.x % kWarp == 0) {
    ends[0][threadIdx.x / kWarp] = low, ends[1][threadIdx.x / kWarp] = high;
  }
  __syncthreads();
#pragma unroll 1
  for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) {
    low = lesser(low, ends[0][warp]), high = greater(high, ends[1][warp]);
  }

  for (int shift = 64 - __clzll(static_cast<long long>(high - low));;) {
    shift = greater(shift - kBits, 0);
#pragma unroll 1
    for (unsigned bin = threadIdx.x; bin < kBins; bin += blockDim.x) bins[bin] = 0;
    __syncthreads();
#pragma unroll 4
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
      const Key key = key_at(i), bin = (key - low) >> shift;
      if (key >= low && bin < kBins) atomicAdd(&bins[bin], 1);
    }
    __syncthreads();
    if (threadIdx.x < kWarp) {
      const int lane = threadIdx.x;
      int own = 0;
      for (int bin = lane * kLaneBins; bin < (lane + 1) * kLaneBins; ++bin) own += bins[bin];
      int through = own;
      for (int step = 1; step < kWarp; step *= 2) {
        const int earlier = __shfl_sync(kWholeWarp, through, greater(lane - step, 0));
        if (lane >= step) through += earlier;
      }
      int passed = through - own, bin = lane * kLaneBins;
      if (passed < k && k <= through) {
        while (passed + bins[bin] < k) passed += bins[bin++];
        chosen = bin, before = passed, inside = bins[bin];
      }
    }
    __syncthreads();
    low += static_cast<Key>(chosen) << shift;
    k -= before;
    if (inside == k || shift == 0) return low + lesser(high - low, (Key{1} << shift) - 1);
  }
}

// Copies the k least keys to `to`, in any order, and returns what kth_key does.
__device__ inline Key keep_least(const Key* keys, int64_t count, int k, Key* to) {
  __shared__ int kept;
  if (threadIdx.x == 0) kept = 0;
  const Key last = kth_key(count, k, [&](int64_t i) { return keys[i]; });
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
    const Key key = keys[i];
    if (key <= last) to[atomicAdd(&kept, 1)] = key;
  }
  __syncthreads();
  return last;
}

// A bitonic sort whose comparisons all face one way, so the keys that are missing can be left out.
__device__ inline void sort_keys(Key* keys, unsigned count) {
  for (unsigned half = 1; half < count; half *= 2) {
    for (unsigned gap = half; gap > 0; gap /= 2) {
      for (unsigned pair = threadIdx.x;; pair += blockDim.x) {
        const unsigned i = 2 * pair - (pair & (gap - 1));
        if (i >= count) break;
        const unsigned j = i ^ (gap == half ? 2 * gap - 1 : gap);
        if (j >= count) continue;
        const Key a = keys[i], b = keys[j];
        if (b < a) keys[i] = b, keys[j] = a;
      }
      __syncthreads();
    }
  }
}

// k groups each hold a row no further than this, so the k nearest rows are no further either.
__global__ void __launch_bounds__(kThreads) set_thresholds(const Threshold job) {
  const float* minima = job.minima + blockIdx.x * job.groups;
  const Key last = kth_key(job.groups, job.k, [&](int64_t i) { return make_key(minima[i], i); });
  if (threadIdx.x == 0) job.thresholds[blockIdx.x] = distance_of(last);
}

// The k candidates with the least bounds are scored first. The furthest of them is a threshold with
// no slack in it, and of the rest only those whose bounds reach it are scored.
__global__ void __launch_bounds__(kThreads, 3) rescore(const Rescore job) {
  __shared__ unsigned furthest;
  __shared__ int survivors;
  const int64_t query = blockIdx.x;
  const int count = job.found.counts[query];
  if (threadIdx.x == 0) furthest = 0, survivors = 0;
  __syncthreads();
  if (count > job.found.room) {
    if (threadIdx.x == 0) job.found.counts[query] = 0;
    return;
  }
  Key* rest = job.found.keys + query * job.found.stride;
  Key* best = rest - job.k;
  const Key last = keep_least(rest, count, job.k, best);
  score_keys(job.metric, query, best, job.k, best);
  __syncthreads();
  for (int i = threadIdx.x; i < job.k; i += blockDim.x) {
    atomicMax(&furthest, static_cast<unsigned>(best[i] >> 32));
  }
  __syncthreads();
  const float reach = __uint_as_float(furthest);
  const float threshold = job.metric.euclidean ? reach * reach : reach;

  // Survivors move to the front, over keys that have been read.
  for (int first = 0; first < count; first += blockDim.x) {
    const int i = first + threadIdx.x;
    const Key key = i < count ? rest[i] : 0;
    __syncthreads();
    if (key > last && distance_of(key) <= threshold) rest[atomicAdd(&survivors, 1)] = key;
  }
  __syncthreads();
  score_keys(job.metric, query, rest, survivors, rest);
  if (threadIdx.x == 0) job.found.counts[query] = job.k + survivors;
}

// A block a part.
__global__ void __launch_bounds__(kThreads) narrow(const Narrow job) {
  const int64_t query = blockIdx.x / job.parts, part = blockIdx.x % job.parts;
  const int64_t first = part * job.count / job.parts, end = (part + 1) * job.count / job.parts;
  keep_least(job.keys + query * job.count + first, end - first, job.k, job.to + blockIdx.x * job.k);
}

__global__ void __launch_bounds__(kThreads) select_nearest(const Select job) {
  constexpr int kSortedWhole = 256;  // sorting so few costs less than choosing among them
  __shared__ Key shared[kSharedKeys];
  const int64_t query = blockIdx.x;
  int64_t count = job.counts ? job.counts[query] : job.stride;
  Key* keys = job.keys + query * job.stride;
  if (count == 0) {
    for (int64_t i = query * job.k + threadIdx.x; i < (query + 1) * job.k; i += blockDim.x) {
      job.rows[i] = -1, job.distances[i] = INFINITY;
    }
    return;
  }
  if (job.k <= kSharedKeys) {
    if (count > kSortedWhole && count > job.k) {
      keep_least(keys, count, job.k, shared);
      count = job.k;
    } else {
      for (int i = threadIdx.x; i < count; i += blockDim.x) shared[i] = keys[i];
      __syncthreads();
    }
    keys = shared;
  }
  sort_keys(keys, count);
  for (int64_t i = threadIdx.x; i < job.k; i += blockDim.x) {
    job.rows[query * job.k + i] = row_of(keys[i]);
    job.distances[query * job.k + i] = distance_of(keys[i]);
  }
}

}  // namespace reidsdk::cuda
