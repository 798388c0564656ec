// One function a binding file; module.cpp calls them all.
#pragma once

#include <pybind11/pybind11.h>

namespace reidsdk::bindings {

namespace py = pybind11;

void bind_cuda(py::module_& module);
void bind_index(py::module_& module);
void bind_resize(py::module_& module);

}  // namespace reidsdk::bindings
