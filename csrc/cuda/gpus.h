// What this build and this machine offer by way of CUDA.
#pragma once

#include <string>
#include <vector>

namespace reidsdk {

bool cuda_built();

// The name of each GPU, by number. Throws DeviceError, with the reason, where there is none.
std::vector<std::string> cuda_names();

}  // namespace reidsdk
