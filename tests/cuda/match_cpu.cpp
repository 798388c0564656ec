// Holds the CUDA device to the CPU's bits, under emulation or on a GPU. An argument picks the cases
// whose names contain it. The cases are in headers because one unit compiles in a third of the
// time.
#include <chrono>
#include <cstdio>

#include "cases_crop.h"
#include "cases_rows.h"
#include "cases_scan.h"
#ifdef REIDSDK_EMULATED
#include "cases_runtime.h"
#endif

int main(int count, char** arguments) {
  int ran = 0, failed = 0;
  for (const auto& [name, run] : cases::Case::all()) {
    if (count > 1 && !std::strstr(name, arguments[1])) continue;
    const auto start = std::chrono::steady_clock::now();
    ++ran;
    try {
      run();
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
      std::printf("ok      %5.1f s  %s\n", took.count(), name);
    } catch (const std::exception& error) {
      std::printf("FAILED  %s: %s\n", name, error.what());
      ++failed;
    }
  }
  std::printf("%d of %d cases passed\n", ran - failed, ran);
  return failed > 0 || ran == 0;
}
