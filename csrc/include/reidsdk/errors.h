// The errors that the core throws. It never aborts its host.
#pragma once

#include <stdexcept>

namespace reidsdk {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The caller gave a bad value.
struct InputError : Error {
  using Error::Error;
};

// A device that was asked for is absent, or failed.
struct DeviceError : Error {
  using Error::Error;
};

// A request needs more memory than there is.
struct ResourceError : Error {
  using Error::Error;
};

}  // namespace reidsdk
