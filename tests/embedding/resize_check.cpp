// Compares the fastest kernel with the plain one on pictures that fill their memory exactly, so
// that a sanitizer sees any stray byte. Prints the kernel's name and a digest of all its output.
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "reidsdk/resize.h"
#include "reidsdk/simd.h"

int main() {
  std::minstd_rand random(1);
  std::uint32_t digest = 0;
  for (int round = 0; round < 150; ++round) {
    const int h = 1 + random() % 200, w = 1 + random() % 120;
    const int height = 8 + random() % 40, width = 1 + random() % 40, pixel = 3 + round % 2;
    std::vector<std::uint8_t> bytes(h * w * pixel - (pixel - 3));
    for (auto& byte : bytes) byte = random() >> 8;
    reidsdk::Image image{bytes.data(), h, w, w * pixel, pixel, 1};
    if (round % 3 == 0) image = {&bytes.back(), h, w, -w * pixel, -pixel, -1};

    std::vector<std::uint8_t> plain(height * width * 3), fast(plain.size());
    setenv("REIDSDK_SIMD", "plain", 1);
    reidsdk::resize(image, height, width, plain);
    unsetenv("REIDSDK_SIMD");
    reidsdk::resize(image, height, width, fast);
    if (plain != fast) {
      std::fprintf(stderr, "%d x %d to %d x %d differs\n", h, w, height, width);
      return 1;
    }
    for (const auto byte : fast) digest = digest * 31 + byte;
  }
  std::printf("%s %u\n", reidsdk::simd_name(reidsdk::simd_level()), digest);
}
