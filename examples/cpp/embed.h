// The part that a host brings: its own runtime, from crops to vectors.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

struct Network {
  int height, width, dimension;
  // From (N, height, width, 3) RGB bytes to (N, dimension) values.
  std::function<std::vector<float>(std::span<std::uint8_t>)> embed;
};

// `path` is the program's argument, or null.
Network open_network(const char* path);
