#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "reidsdk/errors.h"
#include "reidsdk/simd.h"

namespace reidsdk::bindings {
namespace {

void raise(const char* name, const char* message) {
  py::set_error(py::module_::import("reidsdk.errors").attr(name), message);
}

void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    raise("InputError", error.what());
  } catch (const DeviceError& error) {
    raise("DeviceError", error.what());
  } catch (const ResourceError& error) {
    raise("ResourceError", error.what());
  } catch (const std::bad_alloc&) {
    raise("ResourceError", "out of memory; give fewer rows or queries at a time");
  }
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  py::register_local_exception_translator(translate);
  bind_cuda(module);
  bind_index(module);
  bind_resize(module);
  module.def("simd_level", [] { return simd_name(simd_level()); });
  module.def("simd_levels", [] {
    std::vector<const char*> names;
    for (Simd level : simd_levels()) names.push_back(simd_name(level));
    return names;
  });
}

}  // namespace reidsdk::bindings
