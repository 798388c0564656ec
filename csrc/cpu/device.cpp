#include "core/device.h"

#include "core/memory.h"
#include "cpu/scan.h"
#include "cpu/sketch.h"
#include "cpu/threads.h"
#include "reidsdk/errors.h"
#include "reidsdk/simd.h"

namespace reidsdk {

const cpu::Kernels& cpu::chosen_kernels() {
  [[maybe_unused]] const Simd level = simd_level();
#if defined(REIDSDK_X86)
  if (level == Simd::kAvx512Vnni) return kAvx512Kernels;
  if (level == Simd::kAvx2) return kAvx2Kernels;
#elif defined(REIDSDK_ARM)
  if (level == Simd::kNeon) return kNeonKernels;
#endif
  return kPlainKernels;
}

namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : kernels_(cpu::chosen_kernels()), threads_(threads) {}

  Buffer allocate(std::size_t bytes) const override { return allocate_host(bytes, "the vectors"); }

  // Rows a large power of two apart would compete for the same few cache sets.
  int64_t stride(int64_t width) const override { return width % 512 ? width : width + 16; }

  // Four tiles, over which the reading of the sketch is spread.
  int64_t worthy_queries() const override { return 48; }

  std::unique_ptr<Sketch> sketch() const override {
    return std::make_unique<cpu::PanelSketch>(kernels_, threads_);
  }

  std::vector<double> load(Vectors from, bool normalise, Rows to) const override {
    if (from.gpu >= 0) {
      throw InputError("the vectors are on a GPU and the index is not; use device=\"cuda\"");
    }
    std::vector<double> squares(from.rows);
    each_row(from.rows, to.width, [&](int64_t i) {
      squares[i] = kernels_.load(from.data + i * from.dimension, from.dimension, normalise,
                                 to.slice(i, 1).data, to.width);
    });
    return squares;
  }

  void store(Rows from, int64_t columns, float* to) const override {
    each_row(from.count, columns / 2,
             [&](int64_t i) { std::copy_n(from.slice(i, 1).data, columns, to + i * columns); });
  }

  void fetch(Rows from, std::span<const int32_t> rows, float* to) const override {
    for (int32_t row : rows) to = std::copy_n(from.slice(row, 1).data, from.width, to);
  }

  void copy(Rows from, Rows to) const override {
    each_row(from.count, from.width / 2, [&](int64_t i) {
      std::copy_n(from.slice(i, 1).data, from.width, to.slice(i, 1).data);
    });
  }

  void combine(Rows from, const Lists& lists, Rows to, Combine how) const override {
    each_list(lists, from.width, [&](int64_t i, int64_t start, int64_t count) {
      float* x = to.slice(how.targets.empty() ? i : how.targets[i], 1).data;
      if (!how.accumulate) std::fill_n(x, from.width, 0.f);
      kernels_.accumulate(from, lists.rows.data() + start, lists.values.data() + start, count, x);
      if (how.normalise) kernels_.load(x, from.width, true, x, from.width);
    });
  }

  void products(Rows a, Rows b, Rows to) const override {
    parallel_ranges(a.count, cpu::kDenseNanoseconds * b.count * b.width, threads_,
                    [&](int64_t begin, int64_t end) {
                      kernels_.dense(Scan::kProduct, a.slice(begin, end - begin), b,
                                     to.slice(begin, 1).data, to.stride);
                    });
  }

  void list_products(Rows a, Rows b, Lists& lists) const override {
    each_list(lists, a.width, [&](int64_t i, int64_t start, int64_t count) {
      kernels_.gather(Scan::kProduct, a.slice(i, 1).data, b, lists.rows.data() + start, count,
                      lists.values.data() + start);
    });
  }

  void distances(const Scan& scan, float* to) const override {
    cpu::Scanner(kernels_, threads_, scan).distances(to);
  }

  void top_k(const Scan& scan, int64_t k, const Deliver& deliver) const override {
    top_k_within(scan, k, deliver, {});
  }

  Lists top_k_within(const Scan& scan, int64_t k, const Deliver& deliver,
                     std::span<const float> limits) const override {
    std::vector<int32_t> rows(scan.queries.count * k);
    std::vector<float> distances(rows.size());
    Lists near =
        cpu::Scanner(kernels_, threads_, scan).top_k(k, rows.data(), distances.data(), limits);
    deliver(0, rows, distances);
    return near;
  }

  // The collectors see to the groups.
  void top_groups(const Scan& scan, int64_t k, const Deliver& deliver) const override {
    top_k(scan, k, deliver);
  }

  Lists within(const Scan& scan, std::span<const float> limits) const override {
    return cpu::Scanner(kernels_, threads_, scan).within(limits);
  }

 private:
  template <class Task>
  void each_row(int64_t count, int64_t nanoseconds, Task task) const {
    parallel_ranges(count, static_cast<double>(nanoseconds), threads_,
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) task(i);
                    });
  }

  template <class Task>
  void each_list(const Lists& lists, int64_t width, Task task) const {
    const int64_t length = 1 + lists.starts.back() / std::max<int64_t>(1, lists.count());
    each_row(lists.count(), length * width / 8,
             [&](int64_t i) { task(i, lists.starts[i], lists.starts[i + 1] - lists.starts[i]); });
  }

  const cpu::Kernels& kernels_;
  const int threads_;
};

}  // namespace

std::unique_ptr<Device> cpu_device(int threads) { return std::make_unique<CpuDevice>(threads); }

}  // namespace reidsdk
