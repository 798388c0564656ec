// Which vector instructions the CPU kernels use. Every level gives the same results.
#pragma once

#include <vector>

namespace reidsdk {

enum class Simd { kPlain, kNeon, kAvx2, kAvx512Vnni };

// "plain", "neon", "avx2" or "avx512vnni".
const char* simd_name(Simd level);

// The levels that this build, processor and operating system support, slowest first.
std::vector<Simd> simd_levels();

// The level that the environment variable REIDSDK_SIMD names, or else the fastest. It is read each
// time, so an index keeps the level that it was made with. Throws InputError if unsupported.
Simd simd_level();

}  // namespace reidsdk
