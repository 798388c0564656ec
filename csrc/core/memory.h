// Host memory that is refused up front, rather than granted and then reclaimed by killing the host.
#pragma once

#include <cstddef>

#include "core/device.h"

namespace reidsdk {

// Throws ResourceError, naming `what`, if the machine or its container cannot spare `bytes`.
void require_memory(double bytes, const char* what);

// Uninitialised and aligned to 64 bytes, after require_memory.
Buffer allocate_host(std::size_t bytes, const char* what);

// The same for a result, or for a search's scratch space. A few freed blocks of up to 8 MB are
// kept, 60 MB at most, because the page faults of a new one can cost several times what filling it
// does.
Buffer allocate_result(std::size_t bytes);

}  // namespace reidsdk
