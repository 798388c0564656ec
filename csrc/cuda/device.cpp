#include "core/device.h"

#include <algorithm>

#include "cuda/scan.h"
#include "reidsdk/interrupt.h"

namespace reidsdk {
namespace cuda {
namespace {

class CudaDevice final : public Device {
 public:
  CudaDevice(int gpu, Budget budget) : gpu_(Gpu::get(gpu)), budget_(budget) {}

  Buffer allocate(std::size_t bytes) const override {
    const Current current(gpu_.number);
    return gpu_.pool.take(bytes);
  }

  std::unique_ptr<Sketch> sketch() const override { return std::make_unique<CodedRows>(gpu_); }

  std::vector<double> load(Vectors from, bool normalise, Rows to) const override {
    if (from.gpu >= 0) {
      const Current source(from.gpu);
      check(cudaStreamSynchronize(cudaStreamLegacy), "waiting for the caller's array");
    }
    const Current current(gpu_.number);
    const auto sums = gpu_.allocate<double>(from.rows);
    // Rows from elsewhere go straight to their place if they fit it, and else through a buffer.
    const bool local = from.gpu == gpu_.number, direct = local || from.dimension == to.stride;
    const int64_t bytes = 4 * std::max<int64_t>(1, from.dimension);
    const int64_t size = std::max<int64_t>(1, std::min(from.rows, budget_.scratch_bytes / bytes));
    const auto buffer = direct ? Array<float>() : gpu_.allocate<float>(size * from.dimension);
    for (int64_t first = 0; first < from.rows; first += size) {
      InterruptScope::poll();
      const Rows part = to.slice(first, std::min(size, from.rows - first));
      const float* source = from.data + first * from.dimension;
      if (!local) {
        float* const place = direct ? part.data : buffer;
        // One thread leaves the copy to the driver, which alone can read another GPU.
        gpu_.send(source, part.count * from.dimension, place, from.gpu < 0 ? budget_.threads : 1);
        source = place;
      }
      gpu_.run(Load{source, part.count, from.dimension, from.dimension, nullptr, normalise, part,
                    sums + first});
    }
    std::vector<double> squares(from.rows);
    gpu_.download<double>(sums, from.rows, squares.data());
    return squares;
  }

  void store(Rows from, int64_t columns, float* to) const override {
    const Current current(gpu_.number);
    if (from.stride == columns)
      return gpu_.receive(from.data, from.count * columns, to, budget_.threads);
    gpu_.copy_rows(from, columns, to, columns);
    gpu_.wait();
  }

  void copy(Rows from, Rows to) const override {
    const Current current(gpu_.number);
    gpu_.copy_rows(from, from.width, to.data, to.stride);
  }

  void combine(Rows from, const Lists& lists, Rows to, Combine how) const override {
    const Current current(gpu_.number);
    const auto targets = gpu_.upload(how.targets);
    gpu_.run(cuda::Combine{from, UploadedLists(gpu_, lists), targets, how.accumulate, to});
    if (!how.normalise) return;
    gpu_.run(Load{to.data, lists.count(), to.width, to.stride, targets, true, to, nullptr});
  }

  void products(Rows a, Rows b, Rows to) const override {
    const Current current(gpu_.number);
    gpu_.run(ScoreAll{{a, b}, nullptr, a.count, ScoreAll::kProducts, to.data, to.stride});
  }

  void list_products(Rows a, Rows b, Lists& lists) const override {
    const Current current(gpu_.number);
    const auto starts = gpu_.upload(lists.starts);
    const auto rows = gpu_.upload(lists.rows);
    const auto values = gpu_.allocate<float>(lists.rows.size());
    gpu_.run(ListProducts{a, b, {lists.count(), starts, rows, values}});
    gpu_.download<float>(values, lists.rows.size(), lists.values.data());
  }

  void distances(const Scan& scan, float* to) const override {
    Scanner(gpu_, budget_, scan).distances(to);
  }

  void top_k(const Scan& scan, int64_t k, const Deliver& deliver) const override {
    Scanner(gpu_, budget_, scan).top_k(k, deliver);
  }

  Lists within(const Scan& scan, std::span<const float> limits) const override {
    return Scanner(gpu_, budget_, scan).within(limits);
  }

 private:
  Gpu& gpu_;
  const Budget budget_;
};

}  // namespace

std::unique_ptr<Device> make_device(int gpu, Budget budget) {
  return std::make_unique<CudaDevice>(gpu, budget);
}

}  // namespace cuda

std::unique_ptr<Device> cuda_device(int gpu, int threads) {
  return cuda::make_device(gpu, {.threads = threads});
}

}  // namespace reidsdk
