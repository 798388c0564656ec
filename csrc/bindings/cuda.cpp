#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <optional>

#include "bindings/bindings.h"
#include "bindings/dlpack.h"
#include "bindings/gil.h"
#include "cuda/frame.h"
#include "cuda/gpus.h"

namespace reidsdk::bindings {
namespace {

using Boxes = py::array_t<double, py::array::c_style | py::array::forcecast>;

std::span<const Box> edges(const Boxes& boxes) {
  if (boxes.ndim() != 2 || boxes.shape(1) != 4) throw InputError("boxes must be (N, 4)");
  return {reinterpret_cast<const Box*>(boxes.data()), static_cast<std::size_t>(boxes.shape(0))};
}

// A CudaFrame, and the array that it reads.
class HeldFrame {
 public:
  HeldFrame(py::object frame, int gpu, std::uintptr_t stream) : owner_(std::move(frame)) {
    const Image picture = view(gpu, stream);
    height = picture.height, width = picture.width;
    const int held_by = exported_ ? exported_->gpu() : -1;
    WithoutGil released;
    frame_ = cuda_frame(picture, held_by, gpu, reinterpret_cast<void*>(stream));
  }

  void crop(const Boxes& boxes, int crop_height, int crop_width, bool bgr, std::uintptr_t out) {
    frame_->crop(edges(boxes), crop_height, crop_width, bgr, reinterpret_cast<std::uint8_t*>(out));
  }

  py::array_t<std::uint8_t> crop_to_host(const Boxes& boxes, int crop_height, int crop_width,
                                         bool bgr) {
    const std::span<const Box> all = edges(boxes);
    frame_->crop({}, crop_height, crop_width, bgr, nullptr);  // refuses a bad size
    py::array_t<std::uint8_t> crops(
        {boxes.shape(0), py::ssize_t{crop_height}, py::ssize_t{crop_width}, py::ssize_t{3}});
    std::uint8_t* const to = crops.mutable_data();
    {
      WithoutGil released;
      frame_->crop_to_host(all, crop_height, crop_width, bgr, to);
    }
    return crops;
  }

  std::int64_t height = 0, width = 0;

 private:
  Image view(int gpu, std::uintptr_t stream) {
    // NumPy before 2.1 cannot export a read-only array through DLPack.
    if (py::isinstance<py::array_t<std::uint8_t, 0>>(owner_)) {
      const py::array pixels = owner_;
      if (pixels.ndim() == 3 && pixels.shape(2) == 3) {
        return image(pixels.data(), pixels.shape(), pixels.strides());
      }
    }
    const DeviceArray& array = exported_.emplace(owner_, stream, gpu);
    const auto shape = array.shape();
    if (array.type() != "uint8" || shape.size() != 3 || shape[2] != 3) {
      throw InputError("a frame must be uint8 of shape (height, width, 3), not " +
                       array.describe());
    }
    return image(array.data(), shape, array.strides());
  }

  static Image image(const void* data, const auto& shape, const auto& strides) {
    return {static_cast<const std::uint8_t*>(data),
            shape[0],
            shape[1],
            strides[0],
            strides[1],
            strides[2]};
  }

  py::object owner_;
  std::optional<DeviceArray> exported_;
  std::unique_ptr<CudaFrame> frame_;
};

}  // namespace

void bind_cuda(py::module_& module) {
  module.def("cuda_built", &cuda_built);
  module.def("cuda_devices", &cuda_names, py::call_guard<WithoutGil>());
  py::class_<HeldFrame>(module, "CudaFrame")
      .def(py::init<py::object, int, std::uintptr_t>(), py::arg("frame"), py::arg("gpu"),
           py::arg("stream"))
      .def_readonly("height", &HeldFrame::height)
      .def_readonly("width", &HeldFrame::width)
      .def("crop", &HeldFrame::crop, py::arg("boxes"), py::arg("height"), py::arg("width"),
           py::arg("bgr"), py::arg("out"))
      .def("crop_to_host", &HeldFrame::crop_to_host, py::arg("boxes"), py::arg("height"),
           py::arg("width"), py::arg("bgr"));
}

}  // namespace reidsdk::bindings
