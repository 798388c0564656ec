#include "reidsdk/simd.h"

#include <cstdlib>
#include <string>

#include "reidsdk/errors.h"

namespace reidsdk {

const char* simd_name(Simd level) {
  constexpr const char* kNames[] = {"plain", "neon", "avx2", "avx512vnni"};
  return kNames[static_cast<int>(level)];
}

std::vector<Simd> simd_levels() {
  std::vector<Simd> levels{Simd::kPlain};
#if defined(REIDSDK_X86)
  // These builtins also check that the operating system saves the registers.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    levels.push_back(Simd::kAvx2);
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vnni")) {
      levels.push_back(Simd::kAvx512Vnni);
    }
  }
#elif defined(REIDSDK_ARM)
  levels.push_back(Simd::kNeon);
#endif
  return levels;
}

Simd simd_level() {
  const auto levels = simd_levels();
  const char* forced = std::getenv("REIDSDK_SIMD");
  if (!forced || !*forced) return levels.back();
  std::string names;
  for (Simd level : levels) {
    if (std::string(forced) == simd_name(level)) return level;
    names += std::string(names.empty() ? "" : ", ") + simd_name(level);
  }
  throw InputError("REIDSDK_SIMD is '" + std::string(forced) + "', but this machine has: " + names);
}

}  // namespace reidsdk
