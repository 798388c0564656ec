// A picture on a GPU, from which crops are cut there with the same bytes as on the CPU.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "reidsdk/resize.h"

namespace reidsdk {

class CudaFrame {
 public:
  // Waits for the work that it queued.
  virtual ~CudaFrame() = default;

  // Queues crop_and_resize, with `crops` in the GPU's memory. With `swap`, red and blue change
  // places.
  virtual void crop(std::span<const Box> boxes, int height, int width, bool swap,
                    std::uint8_t* crops) = 0;
  // The same with `crops` in the host's memory. It waits for them.
  virtual void crop_to_host(std::span<const Box> boxes, int height, int width, bool swap,
                            std::uint8_t* crops) = 0;
};

// Queues all work on `stream`, a cudaStream_t of `gpu`. The picture is in the memory of `held_by`,
// a GPU or -1 for the host, and must outlive the frame. Unless that is `gpu`, it is copied, once.
// Work that writes it must be on `stream`, or on the legacy stream of another GPU that holds it.
std::unique_ptr<CudaFrame> cuda_frame(const Image& picture, int held_by, int gpu, void* stream);

}  // namespace reidsdk
