// Stands in for a model, so that the example needs no runtime: the colours of eight stripes.
#include "embed.h"

Network open_network(const char*) {
  constexpr int kHeight = 128, kWidth = 64, kStripes = 8;
  constexpr int kStripeBytes = kHeight / kStripes * kWidth * 3;
  return {kHeight, kWidth, kStripes * 3, [](std::span<std::uint8_t> crops) {
            std::vector<float> vectors(crops.size() / kStripeBytes * 3);
            for (std::size_t i = 0; i < crops.size(); ++i) {
              vectors[i / kStripeBytes * 3 + i % 3] += crops[i] - 127.5f;
            }
            return vectors;
          }};
}
