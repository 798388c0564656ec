// Reads another library's array where it lies, through the DLPack protocol.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "reidsdk/errors.h"
#include "reidsdk/vectors.h"

namespace reidsdk::bindings {

namespace py = pybind11;

// The binary layout that the protocol fixes.
namespace dlpack {

enum Memory : std::int32_t { kHost = 1, kCuda = 2, kPinned = 3, kManaged = 13 };

struct Tensor {
  void* data;
  std::int32_t memory;
  std::int32_t gpu;
  std::int32_t axes;
  std::uint8_t code;
  std::uint8_t bits;
  std::uint16_t lanes;
  std::int64_t* shape;
  std::int64_t* strides;  // in elements; null when contiguous
  std::uint64_t byte_offset;
};

// What a capsule of version 1 holds. One of an older version starts with its Tensor.
struct Versioned {
  std::uint32_t major;
  std::uint32_t minor;
  void* context;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Tensor tensor;
};

}  // namespace dlpack

// A view of any array with `__dlpack__`, in a GPU's memory or the host's. It keeps the memory
// alive, and must be made and destroyed with the GIL held.
class DeviceArray {
 public:
  static constexpr std::uintptr_t kLegacyStream = 1;

  // The array's library makes `stream` wait for the work that writes the array. With `stream_gpu`,
  // that holds only for an array on that GPU; for one on another, its legacy stream waits.
  explicit DeviceArray(py::handle array, std::uintptr_t stream = kLegacyStream,
                       int stream_gpu = -1) {
    try {
      const py::tuple place = array.attr("__dlpack_device__")();
      const int memory = py::int_(place[0]), gpu = py::int_(place[1]);
      on_gpu_ = memory == dlpack::kCuda || memory == dlpack::kManaged;
      if (!on_gpu_ && memory != dlpack::kHost && memory != dlpack::kPinned) {
        throw InputError("the array is on DLPack device type " + std::to_string(memory) +
                         "; move it to the CPU or to a CUDA device");
      }
      // The protocol forbids 0, which to CUDA means the legacy stream.
      if (stream == 0 || (stream_gpu >= 0 && stream_gpu != gpu)) stream = kLegacyStream;
      capsule_ = exported(array, on_gpu_ ? py::cast(stream) : py::none());
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_Exception)) throw;
      throw InputError("cannot read the array through DLPack: " +
                       std::string(py::str(error.value())));
    }
    // The capsule is left unconsumed, so its own destructor hands the memory back.
    if (PyCapsule_IsValid(capsule_.ptr(), "dltensor")) {
      tensor_ = static_cast<dlpack::Tensor*>(PyCapsule_GetPointer(capsule_.ptr(), "dltensor"));
    } else if (PyCapsule_IsValid(capsule_.ptr(), "dltensor_versioned")) {
      auto* held = static_cast<dlpack::Versioned*>(
          PyCapsule_GetPointer(capsule_.ptr(), "dltensor_versioned"));
      if (held->major == 1) tensor_ = &held->tensor;
    }
    if (!tensor_) throw InputError("the array's __dlpack__ gave no DLPack 0.x or 1.x capsule");
  }

  // The GPU that holds the array, or -1 for the host.
  int gpu() const { return on_gpu_ ? tensor_->gpu : -1; }
  const void* data() const { return static_cast<char*>(tensor_->data) + tensor_->byte_offset; }
  std::vector<std::int64_t> shape() const {
    return {tensor_->shape, tensor_->shape + tensor_->axes};
  }

  // The step along each axis, in elements.
  std::vector<std::int64_t> strides() const {
    if (tensor_->strides) return {tensor_->strides, tensor_->strides + tensor_->axes};
    std::vector<std::int64_t> steps(tensor_->axes, 1);
    for (int axis = tensor_->axes - 1; axis > 0; --axis) {
      steps[axis - 1] = steps[axis] * tensor_->shape[axis];
    }
    return steps;
  }

  // The element type, under NumPy's name for it.
  std::string type() const {
    static constexpr const char* kCodes[] = {"int",    "uint",    "float", "opaque",
                                             "bfloat", "complex", "bool"};
    std::string name = tensor_->code < std::size(kCodes) ? kCodes[tensor_->code] : "unknown";
    name += std::to_string(tensor_->bits);
    return tensor_->lanes == 1 ? name : name + "x" + std::to_string(tensor_->lanes);
  }

  // The type and shape, for an error.
  std::string describe() const {
    return type() + " of shape " + std::string(py::str(py::tuple(py::cast(shape()))));
  }

  // The array as rows; one of a single axis is one row.
  Vectors vectors() const {
    const auto sizes = shape(), steps = strides();
    if (type() != "float32" || sizes.empty() || sizes.size() > 2) {
      throw InputError("vectors on a device must be float32 of shape (rows, dimension), not " +
                       describe() + "; convert them where they are");
    }
    const std::int64_t rows = sizes.size() == 2 ? sizes[0] : 1, dimension = sizes.back();
    if (rows > 0 && ((dimension > 1 && steps.back() != 1) || (rows > 1 && steps[0] != dimension))) {
      throw InputError("vectors on a device must be contiguous, and these, " + describe() +
                       ", have strides " + std::string(py::str(py::tuple(py::cast(steps)))) +
                       "; make a contiguous copy");
    }
    return {static_cast<const float*>(data()), rows, dimension, gpu()};
  }

 private:
  static py::object exported(py::handle array, const py::object& stream) {
    const py::object method = array.attr("__dlpack__");
    try {
      return method(py::arg("stream") = stream, py::arg("max_version") = py::make_tuple(1, 0));
    } catch (const py::error_already_set& error) {
      if (!error.matches(PyExc_TypeError)) throw;
      return method(py::arg("stream") = stream);  // a library from before version 1
    }
  }

  py::object capsule_;
  const dlpack::Tensor* tensor_ = nullptr;
  bool on_gpu_ = false;
};

}  // namespace reidsdk::bindings
