// One function a binding file; module.cpp calls them all.
#pragma once

#include <pybind11/pybind11.h>

namespace reidsdk::bindings {

namespace py = pybind11;

}  // namespace reidsdk::bindings
