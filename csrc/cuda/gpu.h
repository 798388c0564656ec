// The host's side of one GPU: its stream, its pooled memory and its errors.
#pragma once

#include <cuda_runtime_api.h>

#include <list>
#include <mutex>
#include <span>

#include "cuda/jobs.h"

namespace reidsdk::cuda {

// Throws ResourceError or DeviceError, saying what was being done, unless `status` is success.
void check(cudaError_t status, const char* doing);

// Makes a GPU the thread's current one, then puts back the context that was current, or none.
class Current {
 public:
  explicit Current(int gpu);
  ~Current();
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;

 private:
  void* outer_ = nullptr;
};

// A point in a stream. Its destructor waits for it, and so guards whatever is destroyed after it.
class Mark {
 public:
  // The GPU must be current.
  explicit Mark(int gpu);
  ~Mark();
  Mark(const Mark&) = delete;
  Mark& operator=(const Mark&) = delete;

  void set(cudaStream_t stream) { check(cudaEventRecord(event_, stream), "recording an event"); }
  void wait() const { check(cudaEventSynchronize(event_), "running a kernel"); }

 private:
  const int gpu_;
  cudaEvent_t event_ = nullptr;
};

// Keeps freed blocks for reuse, since asking the driver costs more than a search. A block is handed
// out again at once, so its users must share one stream or finish before they let go of it.
class Pool {
 public:
  enum Memory { kDevice, kPinned };

  Pool(int gpu, Memory memory, std::size_t idle_limit)
      : gpu_(gpu), memory_(memory), idle_limit_(idle_limit) {}

  // The GPU must be current.
  Buffer take(std::size_t bytes);
  // Gives the oldest idle blocks back to the driver until `bytes` at most are kept.
  void trim(std::size_t bytes) noexcept;

 private:
  struct Block {
    void* data;
    std::size_t bytes;
  };

  Block find(std::size_t bytes);

  const int gpu_;
  const Memory memory_;
  const std::size_t idle_limit_;
  std::mutex mutex_;
  std::list<Block> idle_;  // oldest first
  std::size_t idle_bytes_ = 0;
};

// Owns memory from a Pool and converts to a pointer to it, which is null if there is none.
template <class T>
class Array {
 public:
  Array() = default;
  explicit Array(Buffer buffer) : buffer_(std::move(buffer)) {}
  operator T*() const { return static_cast<T*>(buffer_.get()); }

 private:
  Buffer buffer_;
};

// All of a GPU's indexes share one stream. That orders every call after those before it, whatever
// their threads, so a call waits only if it has something to return. The GPU must be current.
class Gpu {
 public:
  // Lives as long as the process. Throws DeviceError if that GPU cannot be used.
  static Gpu& get(int number);

  const int number;
  Pool pool;
  Pool frames;  // for other streams than ours
  Pool pinned;  // see Pinned

  template <class T>
  Array<T> allocate(int64_t count) {
    return Array<T>(pool.take(count * sizeof(T)));
  }

  template <class Values>
  auto upload(const Values& values) {
    using T = typename Values::value_type;
    if (values.empty()) return Array<T>();
    Array<T> array = allocate<T>(values.size());
    copy<T>(values.data(), values.size(), array);
    return array;
  }

  // Returns when `to` holds the values, so when all that was queued is done.
  template <class T>
  void download(const T* from, int64_t count, T* to) {
    copy(from, count, to);
    wait();
  }

  // Between any two memories. Pageable memory has been read by the time this returns.
  template <class T>
  void copy(const T* from, int64_t count, T* to) {
    if (count == 0) return;
    check(cudaMemcpyAsync(to, from, count * sizeof(T), cudaMemcpyDefault, stream_), "copying");
  }

  // As copy and download, for arrays that may be large. The driver moves pageable memory with one
  // thread, at a fraction of the bus's speed; these use up to `threads`.
  void send(const float* from, int64_t count, float* to, int threads);
  void receive(const float* from, int64_t count, float* to, int threads);

  // Copies the first `columns` of each row, to rows that lie `stride` apart.
  void copy_rows(Rows from, int64_t columns, float* to, int64_t stride);

  template <class Job>
  void run(const Job& job) {
    check(launch(stream_, job), "starting a kernel");
  }

  void set(Mark& mark) { mark.set(stream_); }
  void wait() { check(cudaStreamSynchronize(stream_), "running a kernel"); }

 private:
  explicit Gpu(int number);

  cudaStream_t stream_ = nullptr;
};

// Host memory that the GPU reads and writes directly. Set `used` after queueing that work.
struct Pinned {
  Pinned(Gpu& gpu, int64_t bytes) : buffer(gpu.pinned.take(bytes)), used(gpu.number) {}

  template <class T>
  T* as() const {
    return static_cast<T*>(buffer.get());
  }

  const Buffer buffer;
  Mark used;
};

struct UploadedLists {
  UploadedLists(Gpu& gpu, const Lists& lists)
      : count(lists.count()),
        starts(gpu.upload(lists.starts)),
        rows(gpu.upload(lists.rows)),
        values(gpu.upload(lists.values)) {}
  operator DeviceLists() const { return {count, starts, rows, values}; }

  int64_t count;
  Array<int64_t> starts;
  Array<int32_t> rows;
  Array<float> values;
};

}  // namespace reidsdk::cuda
