#include "cpu/threads.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "reidsdk/errors.h"
#include "reidsdk/interrupt.h"

#ifdef __linux__
#include <sched.h>
#endif

namespace reidsdk {

void parallel_for(std::int64_t count, int threads, const std::function<void(std::int64_t)>& task) {
  std::atomic<std::int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (std::int64_t i; !failed && (i = next++) < count;) {
        task(i);
        InterruptScope::poll();
      }
    } catch (const std::exception&) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  {
    struct Team {
      std::vector<std::thread> members;
      ~Team() {
        for (auto& member : members) member.join();
      }
    } team;
    try {
      for (std::int64_t i = 1; i < std::min<std::int64_t>(threads, count); ++i) {
        team.members.emplace_back(work);
      }
    } catch (const std::system_error&) {
      // The system has no more threads to give; those that started do all the work.
    }
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

int threads_worth(double nanoseconds, int threads) {
  constexpr double kLeastShare = 150e3;  // a few times the cost of starting a thread
  return static_cast<int>(std::clamp(nanoseconds / kLeastShare, 1.0, static_cast<double>(threads)));
}

void parallel_ranges(std::int64_t count, double nanoseconds, int threads,
                     const std::function<void(std::int64_t, std::int64_t)>& task) {
  const double total = nanoseconds * static_cast<double>(count);
  threads = threads_worth(total, threads);
  // Ranges of a few milliseconds even out the threads and let an interrupt through.
  const auto ranges =
      std::min(count, threads * static_cast<std::int64_t>(1 + total / 4e6 / threads));
  parallel_for(ranges, threads,
               [&](std::int64_t i) { task(i * count / ranges, (i + 1) * count / ranges); });
}

int resolve_threads(int requested) {
  if (requested < 0 || requested > 1024) {
    throw InputError("threads must be at most 1024 and not negative, not " +
                     std::to_string(requested));
  }
  if (requested > 0) return requested;
#ifdef __linux__
  cpu_set_t usable;
  if (sched_getaffinity(0, sizeof usable, &usable) == 0) return CPU_COUNT(&usable);
#endif
  return static_cast<int>(std::max(1u, std::thread::hardware_concurrency()));
}

}  // namespace reidsdk
