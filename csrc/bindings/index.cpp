#include "bindings/bindings.h"

namespace reidsdk::bindings {

void bind_index(py::module_&) {}

}  // namespace reidsdk::bindings
