#include "cuda/gpu.h"

#include <algorithm>
#include <map>
#include <string>

#include "cpu/threads.h"
#include "cuda/gpus.h"
#include "reidsdk/errors.h"

namespace reidsdk {
namespace cuda {
namespace {

constexpr std::size_t kMebibyte = 1 << 20;
constexpr std::size_t kMostIdleBlocks = 256;
// Each thread of a large copy passes its share through two pinned pieces of this many values.
constexpr int64_t kPiece = 1 << 18;

// The runtime can only switch to some GPU, which would start a context there for a thread that had
// none, and would displace one that the host made itself. The driver can put back exactly what was.
struct Driver {
  int (*get_context)(void**) = entry<int(void**)>("cuCtxGetCurrent");
  int (*set_context)(void*) = entry<int(void*)>("cuCtxSetCurrent");

  template <class Function>
  static Function* entry(const char* name) {
    void* address = nullptr;
#if CUDART_VERSION >= 12050
    check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault), "starting");
#else
    check(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault), "starting");
#endif
    if (!address) throw DeviceError(std::string("the NVIDIA driver lacks ") + name);
    return reinterpret_cast<Function*>(address);
  }
};

const Driver& driver() {
  static const Driver found;
  return found;
}

// Calls move(first, end, two pieces) for each thread's share of `count` values, or returns false if
// they are too few to share.
bool share_out(Gpu& gpu, int64_t count, int threads, const auto& move) {
  constexpr int64_t kEnoughForTheBus = 8;
  const int64_t shares = std::min<int64_t>({threads, count / kPiece / 2, kEnoughForTheBus});
  if (shares < 2) return false;
  parallel_for(shares, shares, [&](int64_t share) {
    const Current current(gpu.number);
    Pinned pieces[] = {{gpu, 4 * kPiece}, {gpu, 4 * kPiece}};
    move(share * count / shares, (share + 1) * count / shares, pieces);
  });
  return true;
}

// For destructors. If the process is ending or the GPU has failed, there is nothing left to undo.
void try_on(int gpu, const auto& undo) noexcept {
  try {
    const Current current(gpu);
    undo();
  } catch (const std::exception&) {
  }
}

int count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw DeviceError("no NVIDIA driver for CUDA " + std::to_string(CUDART_VERSION / 1000) +
                      " or later was found; install one, or use the CPU");
  }
  if (status == cudaErrorNoDevice) {
    throw DeviceError("the NVIDIA driver sees no GPU; check CUDA_VISIBLE_DEVICES, or use the CPU");
  }
  check(status, "starting");
  return count;
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  std::string message =
      std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(status);
  if (status == cudaErrorMemoryAllocation) {
    throw ResourceError(message + "; free some GPU memory, or use the CPU");
  }
  if (status == cudaErrorInitializationError) {
    message += "; a forked process cannot use its parent's CUDA, so start workers by spawning";
  } else if (status == cudaErrorNoKernelImageForDevice) {
    message += "; build again with this GPU, sm_75 or later, in CMAKE_CUDA_ARCHITECTURES";
  }
  throw DeviceError(message);
}

Current::Current(int gpu) {
  if (driver().get_context(&outer_) != 0) outer_ = nullptr;
  check(cudaSetDevice(gpu), "choosing the GPU");
}

Current::~Current() { driver().set_context(outer_); }

Mark::Mark(int gpu) : gpu_(gpu) {
  check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "creating an event");
}

Mark::~Mark() {
  try_on(gpu_, [&] {
    cudaEventSynchronize(event_);
    cudaEventDestroy(event_);
  });
}

Buffer Pool::take(std::size_t bytes) {
  // The list's node is made now, so that letting go of the block cannot fail.
  std::list<Block> node(1);
  node.front() = find(std::max<std::size_t>(bytes, 1));
  void* const data = node.front().data;
  return Buffer(data, [this, node = std::move(node)](void*) mutable {
    {
      const std::lock_guard lock(mutex_);
      idle_bytes_ += node.front().bytes;
      // A block too large to keep must not push out all the others first.
      idle_.splice(node.front().bytes > idle_limit_ ? idle_.begin() : idle_.end(), node);
    }
    trim(idle_limit_);
  });
}

Pool::Block Pool::find(std::size_t bytes) {
  {
    const std::lock_guard lock(mutex_);
    auto best = idle_.end();
    for (auto block = idle_.begin(); block != idle_.end(); ++block) {
      const bool fits = block->bytes >= bytes && block->bytes - bytes <= bytes / 2;
      if (fits && (best == idle_.end() || block->bytes <= best->bytes)) best = block;
    }
    if (best != idle_.end()) {
      const Block block = *best;
      idle_.erase(best);
      idle_bytes_ -= block.bytes;
      return block;
    }
  }
  void* data = nullptr;
  const auto allocate = [&] {
    return memory_ == kPinned ? cudaHostAlloc(&data, bytes, cudaHostAllocDefault)
                              : cudaMalloc(&data, bytes);
  };
  cudaError_t status = allocate();
  if (status == cudaErrorMemoryAllocation) {
    trim(0);
    status = allocate();
  }
  const std::string doing =
      "allocating " + std::to_string((bytes - 1) / kMebibyte + 1) +
      (memory_ == kPinned ? " MiB of pinned memory for GPU " : " MiB on GPU ") +
      std::to_string(gpu_);
  check(status, doing.c_str());
  return {data, bytes};
}

void Pool::trim(std::size_t bytes) noexcept {
  std::list<Block> spare;
  {
    const std::lock_guard lock(mutex_);
    while (idle_bytes_ > bytes || idle_.size() > kMostIdleBlocks) {
      idle_bytes_ -= idle_.front().bytes;
      spare.splice(spare.end(), idle_, idle_.begin());
    }
  }
  if (spare.empty()) return;
  try_on(gpu_, [&] {
    // Freeing waits for the work that uses the block.
    for (const Block& block : spare) (memory_ == kPinned ? cudaFreeHost : cudaFree)(block.data);
  });
}

Gpu::Gpu(int gpu)
    : number(gpu),
      pool(gpu, Pool::kDevice, 768 * kMebibyte),
      frames(gpu, Pool::kDevice, 128 * kMebibyte),
      pinned(gpu, Pool::kPinned, 64 * kMebibyte) {
  const Current current(gpu);
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "creating a stream");
}

Gpu& Gpu::get(int number) {
  // Never destroyed: buffers may outlive static objects, and CUDA may be gone before either.
  static auto& mutex = *new std::mutex;
  static auto& gpus = *new std::map<int, Gpu*>;
  const std::lock_guard lock(mutex);
  if (const auto known = gpus.find(number); known != gpus.end()) return *known->second;
  if (const int count = count_gpus(); number < 0 || number >= count) {
    throw DeviceError("there is no GPU " + std::to_string(number) + "; CUDA sees " +
                      std::to_string(count) + ", numbered from 0");
  }
  return *gpus.emplace(number, new Gpu(number)).first->second;
}

void Gpu::send(const float* from, int64_t count, float* to, int threads) {
  const auto move = [&](int64_t first, int64_t end, Pinned* pieces) {
    for (; first < end; first += kPiece) {
      Pinned& piece = pieces[first / kPiece % 2];
      const int64_t some = std::min(kPiece, end - first);
      piece.used.wait();
      std::copy_n(from + first, some, piece.as<float>());
      copy(piece.as<float>(), some, to + first);
      set(piece.used);
    }
  };
  if (!share_out(*this, count, threads, move)) copy(from, count, to);
}

void Gpu::receive(const float* from, int64_t count, float* to, int threads) {
  const auto move = [&](int64_t first, int64_t end, Pinned* pieces) {
    const auto ask_for = [&](int64_t at) {
      Pinned& piece = pieces[at / kPiece % 2];
      copy(from + at, std::min(kPiece, end - at), piece.as<float>());
      set(piece.used);
    };
    for (ask_for(first); first < end; first += kPiece) {
      if (first + kPiece < end) ask_for(first + kPiece);
      const Pinned& piece = pieces[first / kPiece % 2];
      piece.used.wait();
      std::copy_n(piece.as<float>(), std::min(kPiece, end - first), to + first);
    }
  };
  if (!share_out(*this, count, threads, move)) download(from, count, to);
}

void Gpu::copy_rows(Rows from, int64_t columns, float* to, int64_t stride) {
  if (from.count <= 1 || columns == 0 || (from.stride == columns && stride == columns)) {
    return copy(from.data, from.count * columns, to);
  }
  check(cudaMemcpy2DAsync(to, stride * sizeof(float), from.data, from.stride * sizeof(float),
                          columns * sizeof(float), from.count, cudaMemcpyDefault, stream_),
        "copying");
}

}  // namespace cuda

bool cuda_built() { return true; }

std::vector<std::string> cuda_names() {
  std::vector<std::string> names(cuda::count_gpus());
  for (int gpu = 0; gpu < std::ssize(names); ++gpu) {
    cudaDeviceProp properties{};
    cuda::check(cudaGetDeviceProperties(&properties, gpu), "reading a GPU's name");
    names[gpu] = properties.name;
  }
  return names;
}

}  // namespace reidsdk
