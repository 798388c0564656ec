#include "core/memory.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdio>
#include <fstream>
#include <new>
#include <string>

#include "reidsdk/errors.h"

#ifndef _WIN32
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace reidsdk {
namespace {

double available_bytes() {
  double available = 0x1p47;  // Windows refuses what it cannot commit
#ifndef _WIN32
  available = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
#endif
#ifdef __linux__
  std::ifstream meminfo("/proc/meminfo");
  for (std::string word; meminfo >> word;) {
    if (double kilobytes; word == "MemAvailable:" && meminfo >> kilobytes) {
      available = kilobytes * 1024;
    }
  }
  if (double limit; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) {
    // The container's page cache would give way, so only its anonymous memory counts as taken.
    std::string first;
    double taken = 0;
    std::ifstream("/sys/fs/cgroup/memory.stat") >> first >> taken;
    available = std::min(available, limit - (first == "anon" ? taken : 0));
  }
#endif
  return available;
}

}  // namespace

void require_memory(double bytes, const char* what) {
  if (bytes < 64e6) return;
  const double available = available_bytes();
  if (bytes <= available) return;
  char message[200];
  std::snprintf(message, sizeof message,
                "%s would take %.1f GB, and %.1f GB is free; use fewer rows or queries at a time",
                what, bytes / 1e9, available / 1e9);
  throw ResourceError(message);
}

Buffer allocate_host(std::size_t bytes, const char* what) {
  require_memory(static_cast<double>(bytes), what);
#ifdef __linux__
  // Huge pages make first writes and scattered reads faster, and a mapping returns to the system.
  if (bytes >= (4 << 20)) {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) throw std::bad_alloc();
    madvise(data, bytes, MADV_HUGEPAGE);
    return Buffer(data, [bytes](void* mapped) { munmap(mapped, bytes); });
  }
#endif
  static constexpr std::align_val_t kLine{64};
  return Buffer(::operator new(bytes, kLine), [](void* data) { ::operator delete(data, kLine); });
}

Buffer allocate_result(std::size_t bytes) {
  constexpr int kLeast = 20, kMost = 23;                     // blocks of 2^20 to 2^23 bytes
  static std::atomic<Buffer*> spare[kMost - kLeast + 1][4];  // no lock, so a host may fork
  if (bytes <= 1u << (kLeast - 2) || bytes > 1u << kMost) return allocate_host(bytes, "the result");
  const int power = std::max<int>(kLeast, std::bit_width(bytes - 1));
  auto& slots = spare[power - kLeast];
  Buffer* block = nullptr;
  for (auto& slot : slots) {
    if ((block = slot.exchange(nullptr))) break;
  }
  if (!block) block = new Buffer(allocate_host(1u << power, "the result"));
  return Buffer(block->get(), [block, &slots](void*) {
    for (auto& slot : slots) {
      if (Buffer* empty = nullptr; slot.compare_exchange_strong(empty, block)) return;
    }
    delete block;
  });
}

}  // namespace reidsdk
