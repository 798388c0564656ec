#include "cuda/frame.h"

#include <algorithm>

#include "cuda/gpu.h"
#include "reidsdk/errors.h"

namespace reidsdk {
namespace cuda {
namespace {

class Frame final : public CudaFrame {
 public:
  Frame(Gpu& gpu, const Image& picture, void* stream)
      : gpu_(gpu),
        picture_(picture),
        stream_(static_cast<cudaStream_t>(stream)),
        done_(gpu.number) {}

  // Copies from the picture's lowest byte to its highest, so that its strides hold for the copy.
  void upload() {
    int64_t lowest = 0, highest = 0;
    for (const int64_t reach :
         {(picture_.height - 1) * picture_.row_stride, (picture_.width - 1) * picture_.pixel_stride,
          2 * picture_.channel_stride}) {
      (reach < 0 ? lowest : highest) += reach;
    }
    const int64_t bytes = highest - lowest + 1;
    copy_ = Array<std::uint8_t>(gpu_.frames.take(bytes));
    check(cudaMemcpyAsync(copy_, picture_.red + lowest, bytes, cudaMemcpyDefault, stream_),
          "copying a frame");
    picture_.red = copy_ - lowest;
    done_.set(stream_);
  }

  void crop(std::span<const Box> boxes, int height, int width, bool swap,
            std::uint8_t* crops) override {
    filter::check_sizes(picture_, height, width);
    if (boxes.empty()) return;
    if (!crops) throw InputError("the place for the crops is a null pointer");
    const Current current(gpu_.number);
    Crop job{picture_, height, width, 0, crops, {}};
    if (swap) {
      job.frame.red += 2 * job.frame.channel_stride;
      job.frame.channel_stride *= -1;
    }
    for (std::size_t i = 0; i < boxes.size(); ++i) {
      job.windows[job.count++] = filter::clip(boxes[i], picture_.height, picture_.width);
      if (job.count < Crop::kWindows && i + 1 < boxes.size()) continue;
      check(launch(stream_, job), "starting a kernel");
      done_.set(stream_);
      job.crops += int64_t{3} * job.count * height * width;
      job.count = 0;
    }
  }

  void crop_to_host(std::span<const Box> boxes, int height, int width, bool swap,
                    std::uint8_t* crops) override {
    filter::check_sizes(picture_, height, width);
    if (boxes.empty()) return;
    const Current current(gpu_.number);
    const std::size_t bytes = boxes.size() * height * width * 3;
    const Array<std::uint8_t> cut(gpu_.frames.take(bytes));
    crop(boxes, height, width, swap, cut);
    check(cudaMemcpyAsync(crops, cut, bytes, cudaMemcpyDefault, stream_), "copying crops");
    check(cudaStreamSynchronize(stream_), "cutting crops");
  }

 private:
  Gpu& gpu_;
  Image picture_;
  const cudaStream_t stream_;
  Array<std::uint8_t> copy_;
  Mark done_;  // the stream may be gone before the frame is
};

}  // namespace
}  // namespace cuda

std::unique_ptr<CudaFrame> cuda_frame(const Image& picture, int held_by, int gpu, void* stream) {
  filter::check_sizes(picture, 1, 1);
  cuda::Gpu& device = cuda::Gpu::get(gpu);
  if (held_by >= 0 && held_by != gpu) {
    const cuda::Current source(held_by);
    cuda::check(cudaStreamSynchronize(cudaStreamLegacy), "waiting for the caller's frame");
  }
  const cuda::Current current(gpu);
  auto frame = std::make_unique<cuda::Frame>(device, picture, stream);
  if (held_by != gpu) frame->upload();
  return frame;
}

}  // namespace reidsdk
