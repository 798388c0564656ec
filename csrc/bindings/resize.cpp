#include "bindings/bindings.h"

namespace reidsdk::bindings {

void bind_resize(py::module_&) {}

}  // namespace reidsdk::bindings
