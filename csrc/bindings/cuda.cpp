#include "bindings/bindings.h"

namespace reidsdk::bindings {

void bind_cuda(py::module_&) {}

}  // namespace reidsdk::bindings
