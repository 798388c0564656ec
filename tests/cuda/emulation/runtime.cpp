#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <new>
#include <string_view>
#include <typeindex>
#include <vector>

#include "cuda_runtime_api.h"
#include "grid.h"

struct Stream {
  int gpu;
  std::deque<std::function<void()>> queue = {};
  std::size_t done = 0;
};
struct Event {
  Stream* stream = nullptr;
  std::size_t after = 0;
};

namespace {

constexpr int kGpus = 2;
constexpr std::align_val_t kAlignment{256};

struct Machine {
  std::mutex mutex;
  std::map<const char*, std::size_t> blocks;
  std::size_t held = 0, limit = SIZE_MAX;
  std::vector<Stream*> streams{new Stream{0, {}}, new Stream{1, {}}};  // the legacy ones first
  std::map<std::type_index, std::int64_t> launched;
};
Machine& machine = *new Machine;
thread_local int current = -1;

Stream& resolve(cudaStream_t stream) {
  return !stream || stream == cudaStreamLegacy ? *machine.streams.at(current) : *stream;
}

void drain(Stream& stream, std::size_t until = SIZE_MAX) {
  for (; !stream.queue.empty() && stream.done < until; ++stream.done) {
    stream.queue.front()();
    stream.queue.pop_front();
  }
}

bool is_ours(const void* address) {
  auto block = machine.blocks.upper_bound(static_cast<const char*>(address));
  if (block == machine.blocks.begin()) return false;
  --block;
  return address < block->first + block->second;
}

// A context is the number of its GPU, plus one.
int get_context(void** context) {
  *context = reinterpret_cast<void*>(std::intptr_t{current + 1});
  return 0;
}
int set_context(void* context) {
  current = static_cast<int>(reinterpret_cast<std::intptr_t>(context)) - 1;
  return 0;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorMemoryAllocation ? "out of memory" : "an emulated error";
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned, int) {
  if (name == std::string_view("cuCtxGetCurrent")) *address = reinterpret_cast<void*>(get_context);
  if (name == std::string_view("cuCtxSetCurrent")) *address = reinterpret_cast<void*>(set_context);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kGpus;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {"Emulated GPU"};
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= kGpus) return cudaErrorInvalidDevice;
  current = gpu;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, std::size_t bytes) {
  const std::lock_guard lock(machine.mutex);
  if (current < 0) return cudaErrorInvalidDevice;
  if (machine.held + bytes > machine.limit) return cudaErrorMemoryAllocation;
  *data = std::memset(::operator new(bytes, kAlignment), 0xA5, bytes);
  machine.blocks[static_cast<char*>(*data)] = bytes;
  machine.held += bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  const std::lock_guard lock(machine.mutex);
  for (Stream* stream : machine.streams) drain(*stream);
  machine.held -= machine.blocks.extract(static_cast<char*>(data)).mapped();
  ::operator delete(data, kAlignment);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** data, std::size_t bytes, unsigned) {
  return cudaMalloc(data, bytes);
}
cudaError_t cudaFreeHost(void* data) { return cudaFree(data); }

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t bytes, std::size_t rows,
                              cudaMemcpyKind, cudaStream_t stream) {
  const std::lock_guard lock(machine.mutex);
  if (bytes > to_pitch || bytes > from_pitch) return cudaErrorInvalidValue;
  const char* source = static_cast<const char*>(from);
  std::vector<char> staged;  // pageable memory is read at once
  if (!is_ours(from)) staged.assign(source, source + (rows - 1) * from_pitch + bytes);
  resolve(stream).queue.push_back([=, staged = std::move(staged)] {
    for (std::size_t row = 0; row < rows; ++row) {
      std::memcpy(static_cast<char*>(to) + row * to_pitch,
                  (staged.empty() ? source : staged.data()) + row * from_pitch, bytes);
    }
  });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const std::lock_guard lock(machine.mutex);
  *stream = machine.streams.emplace_back(new Stream{current, {}});
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(machine.mutex);
  drain(resolve(stream));
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new Event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(machine.mutex);
  event->stream = &resolve(stream);
  event->after = event->stream->done + event->stream->queue.size();
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard lock(machine.mutex);
  if (event->stream) drain(*event->stream, event->after);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

namespace emulation {

cudaError_t launch(cudaStream_t stream, const std::type_info& job, unsigned blocks,
                   unsigned threads, std::function<void()> kernel) {
  const std::lock_guard lock(machine.mutex);
  if (blocks == 0) return cudaErrorInvalidConfiguration;
  if (resolve(stream).gpu != current) return cudaErrorInvalidResourceHandle;
  machine.launched[job] += blocks;
  resolve(stream).queue.push_back([=] { run_grid(blocks, threads, kernel); });
  return cudaSuccess;
}

std::int64_t blocks_launched(const std::type_info& job) {
  const std::lock_guard lock(machine.mutex);
  return machine.launched[job];
}

int current_gpu() { return current; }

std::size_t bytes_held() {
  const std::lock_guard lock(machine.mutex);
  return machine.held;
}

void limit_memory(std::size_t bytes) {
  const std::lock_guard lock(machine.mutex);
  machine.limit = bytes;
}

}  // namespace emulation
