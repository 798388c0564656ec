// This file is compiled without instrumentation, and tells the sanitizers what it does.
#include "grid.h"

#include <sanitizer/common_interface_defs.h>
#include <sanitizer/tsan_interface.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

// Each is null unless its sanitizer is linked in.
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber
#pragma weak __tsan_create_fiber
#pragma weak __tsan_get_current_fiber
#pragma weak __tsan_switch_to_fiber
#pragma weak __tsan_acquire
#pragma weak __tsan_release

Coordinate threadIdx, blockIdx, blockDim;

namespace emulation {
namespace {

constexpr unsigned kWarp = 32, kMostThreads = 256;
constexpr std::size_t kStackBytes = 256 << 10;

enum Stop { kExchange, kBarrier, kDone };

struct Fiber {
  void* resume[5];  // for __builtin_setjmp: swapcontext makes a system call each time
  bool started;
  const void* stack;
  std::size_t stack_bytes;
  void* tsan;
  void* asan;
  Stop stop;
  unsigned exchanges, barriers;
};

struct Offer {
  std::uint64_t value;
  std::array<std::uint32_t, 6> registers;
};

Fiber host, fibers[kMostThreads];
alignas(64) char stacks[kMostThreads][kStackBytes];
const std::function<void()>* running;
// Two of each, since a thread reaches the next before the others have left the last.
Offer offers[2][kMostThreads];
char barrier_marks[2];
char start_mark, end_mark;

void release(char& mark) {
  if (__tsan_release) __tsan_release(&mark);
}
void acquire(char& mark) {
  if (__tsan_acquire) __tsan_acquire(&mark);
}

[[noreturn]] void fail(const char* why) {
  std::fprintf(stderr, "emulation: in block %u, %s\n", blockIdx.x, why);
  std::abort();
}

void arrive(Fiber& fiber) {
  if (!__sanitizer_finish_switch_fiber) return;
  const void* stack;
  std::size_t bytes;
  __sanitizer_finish_switch_fiber(fiber.asan, &stack, &bytes);
  if (&fiber != &host) host.stack = stack, host.stack_bytes = bytes;
}

void serve();

[[gnu::noinline]] void jump(Fiber& to) {
  if (to.started) __builtin_longjmp(to.resume, 1);
  static ucontext_t context;
  to.started = true;
  getcontext(&context);
  context.uc_stack.ss_sp = const_cast<void*>(to.stack);
  context.uc_stack.ss_size = to.stack_bytes;
  makecontext(&context, serve, 0);
  setcontext(&context);
}

[[gnu::noinline]] void pass(Fiber& from, Fiber& to) {
  if (__builtin_setjmp(from.resume)) return arrive(from);
  if (__sanitizer_start_switch_fiber) {
    __sanitizer_start_switch_fiber(&from.asan, to.stack, to.stack_bytes);
  }
  if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(to.tsan, __tsan_switch_to_fiber_no_sync);
  jump(to);
}

void stop(Stop why) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.stop = why;
  pass(fiber, host);
}

void serve() {
  arrive(fibers[threadIdx.x]);
  for (;;) {
    acquire(start_mark);
    (*running)();
    release(end_mark);
    stop(kDone);
  }
}

// Returns the offers of the whole warp.
const Offer* exchange(const Offer& offer) {
  Offer* const all = offers[fibers[threadIdx.x].exchanges++ % 2];
  all[threadIdx.x] = offer;
  stop(kExchange);
  return all + threadIdx.x / kWarp * kWarp;
}

// Runs a warp to its next barrier or its end.
Stop run_warp(unsigned warp, bool backwards) {
  Fiber* const lanes = fibers + warp * kWarp;
  do {
    for (unsigned i = 0; i < kWarp; ++i) {
      threadIdx.x = warp * kWarp + (backwards ? kWarp - 1 - i : i);
      pass(host, fibers[threadIdx.x]);
    }
    for (unsigned i = 1; i < kWarp; ++i) {
      if (lanes[i].stop != lanes[0].stop) fail("part of a warp missed an exchange or a barrier");
    }
  } while (lanes[0].stop == kExchange);
  return lanes[0].stop;
}

void run_block() {
  // Odd blocks run their threads backwards, so that no result can rest on their order.
  const bool backwards = blockIdx.x % 2;
  const unsigned warps = blockDim.x / kWarp;
  for (unsigned i = 0; i < blockDim.x; ++i) fibers[i].exchanges = fibers[i].barriers = 0;
  release(start_mark);
  for (unsigned done = 0; done < warps;) {
    for (unsigned i = 0; i < warps; ++i) {
      done += run_warp(backwards ? warps - 1 - i : i, backwards) == kDone;
    }
    if (done != 0 && done != warps) fail("part of a block missed a barrier");
  }
  acquire(end_mark);
}

int dot4(std::uint32_t a, std::uint32_t b) {
  int sum = 0;
  for (int i = 0; i < 4; ++i) sum += std::int8_t(a >> 8 * i) * std::int8_t(b >> 8 * i);
  return sum;
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  if (threads % kWarp != 0 || threads > kMostThreads) fail("the block's size is not supported");
  host.started = true;
  if (__tsan_get_current_fiber) host.tsan = __tsan_get_current_fiber();
  for (unsigned i = 0; i < threads; ++i) {
    if (fibers[i].stack) continue;
    fibers[i].stack = stacks[i], fibers[i].stack_bytes = kStackBytes;
    if (__tsan_create_fiber) fibers[i].tsan = __tsan_create_fiber(0);
  }
  running = &kernel;
  blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block();
}

void barrier() {
  char& mark = barrier_marks[fibers[threadIdx.x].barriers++ % 2];
  release(mark);
  stop(kBarrier);
  acquire(mark);
}

std::uint64_t shuffle(std::uint64_t value, int lane) { return exchange({value, {}})[lane].value; }

unsigned ballot(bool vote) {
  const Offer* const votes = exchange({vote, {}});
  unsigned bits = 0;
  for (unsigned lane = 0; lane < kWarp; ++lane) bits |= votes[lane].value << lane;
  return bits;
}

// From the PTX manual's figures: lane 4i + j holds the j-th quarter of each half of rows i and i +
// 8 of A and of column i of B, and gets columns 2j and 2j + 1 of those rows.
void multiply_add(int* sums, const std::array<std::uint32_t, 6>& registers) {
  const Offer* const lanes = exchange({0, registers});
  const unsigned lane = threadIdx.x % kWarp;
  for (int sum = 0; sum < 4; ++sum) {
    const int lower_row = sum / 2, column = lane % 4 * 2 + sum % 2;
    for (int quarter = 0; quarter < 4; ++quarter) {
      const auto& a = lanes[lane / 4 * 4 + quarter].registers;
      const auto& b = lanes[column * 4 + quarter].registers;
      sums[sum] += dot4(a[lower_row], b[4]) + dot4(a[2 + lower_row], b[5]);
    }
  }
}

}  // namespace emulation
