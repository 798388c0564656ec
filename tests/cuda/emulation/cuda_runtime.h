// Stands in for the CUDA language, so that the real kernels compile as C++.
#pragma once

#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>

#include "cuda_runtime_api.h"
#include "grid.h"

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one at a time

struct dim3 {
  unsigned x;
  dim3(unsigned size = 1) : x(size) {}
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

template <class Job>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* grid, void (*kernel)(Job),
                               const Job& job) {
  return emulation::launch(grid->stream, typeid(Job), grid->gridDim.x, grid->blockDim.x,
                           [kernel, job] { kernel(job); });
}

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = emulation::shuffle(bits, lane);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ step);
}
inline unsigned __ballot_sync(unsigned, bool vote) { return emulation::ballot(vote); }
inline void __syncthreads() { emulation::barrier(); }

inline int atomicAdd(int* at, int value) {
  return std::atomic_ref(*at).fetch_add(value, std::memory_order_relaxed);
}
inline void atomicMax(unsigned* at, unsigned value) {
  const std::atomic_ref held(*at);  // no other thread runs in between
  if (held.load(std::memory_order_relaxed) < value) held.store(value, std::memory_order_relaxed);
}

template <class T>
T __ldg(const T* at) {
  return *at;
}
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __clzll(long long bits) { return std::countl_zero(static_cast<std::uint64_t>(bits)); }
inline int __float2int_rn(float value) { return static_cast<int>(std::lrint(value)); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }

namespace reidsdk::cuda {
inline void multiply_add(int (&sums)[4], uint4 a, unsigned b0, unsigned b1) {
  emulation::multiply_add(sums, {a.x, a.y, a.z, a.w, b0, b1});
}
}  // namespace reidsdk::cuda
