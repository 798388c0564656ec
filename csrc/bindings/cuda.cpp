#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "bindings/dlpack.h"
#include "cuda/gpus.h"

namespace reidsdk::bindings {

void bind_cuda(py::module_& module) {
  module.def("cuda_built", &cuda_built);
  module.def("cuda_devices", &cuda_names, py::call_guard<py::gil_scoped_release>());
}

}  // namespace reidsdk::bindings
