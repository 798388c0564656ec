// Runs a grid on the CPU, with a fiber for each CUDA thread of a block.
//
// The sanitizers see each fiber as a thread, ordered with the others by barriers alone: a warp's
// exchanges order nothing, as on a GPU. Blocks run one after another, so a race between two blocks
// is not seen. A barrier or an exchange that only some threads reach ends the program.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

struct Coordinate {
  unsigned x;
};
extern Coordinate threadIdx, blockIdx, blockDim;

namespace emulation {

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

void barrier();
std::uint64_t shuffle(std::uint64_t value, int lane);
unsigned ballot(bool vote);
// mma.sync.m16n8k32 on int8, given the lane's four registers of A and two of B.
void multiply_add(int* sums, const std::array<std::uint32_t, 6>& registers);

}  // namespace emulation
