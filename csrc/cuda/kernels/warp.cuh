// What the kernels share: warps, keys and the one tensor-core instruction.
#pragma once

#include <cuda_runtime.h>

#include <cmath>

#include "cuda/jobs.h"

namespace reidsdk::cuda {

constexpr int kWarp = 32;
constexpr int kThreads = 256;  // the largest block
constexpr unsigned kWholeWarp = 0xFFFFFFFFu;

template <class T>
__host__ __device__ constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
__host__ __device__ constexpr T greater(T a, T b) {
  return b > a ? b : a;
}
__host__ __device__ constexpr int64_t divide_up(int64_t value, int64_t step) {
  return (value + step - 1) / step;
}

__device__ inline int64_t thread_in_grid() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

// Folds the warp's values with `join`, and gives every lane the result.
template <class T, class Join>
__device__ T across_warp(T value, Join join) {
  for (int step = kWarp / 2; step > 0; step /= 2) {
    value = join(value, __shfl_xor_sync(kWholeWarp, value, step));
  }
  return value;
}

__device__ inline double warp_sum(double value) {
  return across_warp(value, [](double a, double b) { return a + b; });
}

__device__ inline float4 load4(const float* from) {
  return __ldg(reinterpret_cast<const float4*>(from));
}

// NaN and -0 become 0 too, so the bits of the result sort as its value does.
__device__ inline float at_least_zero(float value) { return value > 0 ? value : 0.0f; }

__device__ inline Key make_key(float distance, int64_t row) {
  return Key{__float_as_uint(distance)} << 32 | static_cast<std::uint32_t>(row);
}
__device__ inline float distance_of(Key key) { return __uint_as_float(key >> 32); }
__device__ inline int32_t row_of(Key key) { return static_cast<int32_t>(key); }

__device__ inline bool is_allowed(const Metric& metric, int64_t row) {
  return !metric.allowed || (metric.allowed[row / 8] >> (row % 8) & 1);
}

// The warp adds a 16 x 32 by 32 x 8 product of int8 to `sums`. Lane 4i + j holds
//   a: terms 4j .. 4j + 3 of rows i and i + 8, then terms 16 + 4j .. 19 + 4j of those rows
//   b: terms 4j .. 4j + 3, then 16 + 4j .. 19 + 4j, of column i
//   sums: columns 2j and 2j + 1 of row i, then of row i + 8
#ifdef __CUDACC__  // else the tests' emulation supplies it
__device__ inline void multiply_add(int (&sums)[4], uint4 a, unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
  const auto quarter = [](int& left, int& right, unsigned rows, unsigned columns) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(left), "+r"(right)
        : "r"(rows), "r"(columns));
  };
  quarter(sums[0], sums[1], a.x, b0);
  quarter(sums[2], sums[3], a.y, b0);
  quarter(sums[0], sums[1], a.z, b1);
  quarter(sums[2], sums[3], a.w, b1);
#endif
}
#endif

}  // namespace reidsdk::cuda
