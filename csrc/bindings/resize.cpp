#include "reidsdk/resize.h"

#include <pybind11/numpy.h>

#include "bindings/bindings.h"
#include "bindings/gil.h"
#include "core/filter.h"
#include "reidsdk/errors.h"

namespace reidsdk::bindings {
namespace {

using Pixels = py::array_t<std::uint8_t, 0>;
using Crop = py::array_t<std::uint8_t, py::array::c_style>;
using Boxes = py::array_t<double, py::array::c_style | py::array::forcecast>;

Image as_image(const py::array& pixels) {
  if (pixels.ndim() != 3 || pixels.shape(2) != 3) throw InputError("a picture must be (H, W, 3)");
  return {static_cast<const std::uint8_t*>(pixels.data()),
          pixels.shape(0),
          pixels.shape(1),
          pixels.strides(0),
          pixels.strides(1),
          pixels.strides(2)};
}

void resize_into(const Pixels& pixels, Crop& crop) {
  const Image image = as_image(pixels), target = as_image(crop);
  const std::span bytes(crop.mutable_data(), crop.size());
  WithoutGil released;
  resize(image, static_cast<int>(target.height), static_cast<int>(target.width), bytes);
}

std::span<const Box> as_boxes(const Boxes& boxes) {
  if (boxes.ndim() != 2 || boxes.shape(1) != 4) throw InputError("boxes must be (N, 4)");
  return {reinterpret_cast<const Box*>(boxes.data()), static_cast<std::size_t>(boxes.shape(0))};
}

py::array_t<bool> valid_boxes(const Boxes& boxes, int frame_height, int frame_width) {
  const auto edges = as_boxes(boxes);
  py::array_t<bool> valid(std::ssize(edges));
  bool* flag = valid.mutable_data();
  for (const Box& box : edges) *flag++ = filter::clip(box, frame_height, frame_width).width > 0;
  return valid;
}

py::tuple crop_boxes(const Pixels& pixels, const Boxes& boxes, int height, int width, int threads) {
  const auto edges = as_boxes(boxes);
  const Image frame = as_image(pixels);
  filter::check_sizes(frame, height, width);
  const py::ssize_t count = boxes.shape(0);
  Crop crops({count, py::ssize_t{height}, py::ssize_t{width}, py::ssize_t{3}});
  py::array_t<bool> valid(count);
  const std::span bytes(crops.mutable_data(), crops.size());
  const std::span flags(reinterpret_cast<std::uint8_t*>(valid.mutable_data()), count);
  {
    WithoutGil released;
    crop_and_resize(frame, edges, height, width, bytes, flags, threads);
  }
  return py::make_tuple(crops, valid);
}

}  // namespace

void bind_resize(py::module_& module) {
  module.attr("MAX_IMAGE_SIDE") = kMaxImageSide;
  module.attr("MAX_CROP_SIDE") = kMaxCropSide;
  module.def("resize_into", resize_into, py::arg("image").noconvert(), py::arg("crop").noconvert());
  module.def("valid_boxes", valid_boxes, py::arg("boxes"), py::arg("frame_height"),
             py::arg("frame_width"));
  module.def("crop_boxes", crop_boxes, py::arg("frame").noconvert(), py::arg("boxes"),
             py::arg("height"), py::arg("width"), py::arg("threads") = 0);
}

}  // namespace reidsdk::bindings
