// Stands in for the CUDA runtime, so that the device's real host code runs with no GPU.
//
// It has two GPUs. Work is put off until something waits for it, so a missing wait shows, and new
// memory is filled with a poison.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <typeinfo>

#define CUDART_VERSION 13000

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInitializationError,
  cudaErrorInvalidConfiguration,
  cudaErrorInsufficientDriver,
  cudaErrorNoDevice,
  cudaErrorInvalidDevice,
  cudaErrorNoKernelImageForDevice,
  cudaErrorInvalidResourceHandle,
};
enum cudaMemcpyKind { cudaMemcpyDefault };
enum { cudaEnableDefault, cudaStreamNonBlocking, cudaEventDisableTiming, cudaHostAllocDefault };

using cudaStream_t = struct Stream*;
using cudaEvent_t = struct Event*;
inline const auto cudaStreamLegacy = reinterpret_cast<cudaStream_t>(1);

struct cudaDeviceProp {
  char name[256];
};

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned, int);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu);
cudaError_t cudaSetDevice(int gpu);
cudaError_t cudaMalloc(void** data, std::size_t bytes);
cudaError_t cudaFree(void* data);
cudaError_t cudaHostAlloc(void** data, std::size_t bytes, unsigned);
cudaError_t cudaFreeHost(void* data);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream);
cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t bytes, std::size_t rows,
                              cudaMemcpyKind, cudaStream_t stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventDestroy(cudaEvent_t event);

namespace emulation {

cudaError_t launch(cudaStream_t stream, const std::type_info& job, unsigned blocks,
                   unsigned threads, std::function<void()> kernel);

// For tests.
std::int64_t blocks_launched(const std::type_info& job);
int current_gpu();  // -1 for none
std::size_t bytes_held();
void limit_memory(std::size_t bytes);

}  // namespace emulation
