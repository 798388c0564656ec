// The CUDA entry points of a build without CUDA.
#include "core/device.h"
#include "cuda/frame.h"
#include "cuda/gpus.h"
#include "reidsdk/errors.h"

namespace reidsdk {
namespace {

[[noreturn]] void refuse() {
  throw DeviceError(
      "this build of reidsdk has no CUDA; use the CPU, or install it again with the CUDA "
      "toolkit's nvcc on the PATH");
}

}  // namespace

bool cuda_built() { return false; }
std::vector<std::string> cuda_names() { refuse(); }
std::unique_ptr<Device> cuda_device(int, int) { refuse(); }
std::unique_ptr<CudaFrame> cuda_frame(const Image&, int, int, void*) { refuse(); }

}  // namespace reidsdk
