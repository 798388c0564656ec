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
#include <pthread.h>
#include <sched.h>
#endif

namespace reidsdk {
namespace {

// Threads that are joined when it goes.
//
// Linux often queues a new thread behind its busy parent, for milliseconds, while other processors
// idle. So each is barred from its parent's processor until it runs.
class Team {
 public:
  ~Team() {
    for (auto& member : members_) member.join();
  }

  void start(std::int64_t count, const std::function<void()>& work) {
    members_.reserve(count);
#ifdef __linux__
    const int here = sched_getcpu();
    const bool place = here >= 0 && sched_getaffinity(0, sizeof usable_, &usable_) == 0 &&
                       count < CPU_COUNT(&usable_);
    cpu_set_t elsewhere = usable_;
    if (place) CPU_CLR(here, &elsewhere);
#endif
    for (std::int64_t i = 0; i < count; ++i) {
      try {
        members_.emplace_back([=, this] {
          while (placed_ <= i) std::this_thread::yield();
#ifdef __linux__
          if (place) sched_setaffinity(0, sizeof usable_, &usable_);
#endif
          work();
        });
      } catch (const std::system_error&) {
        return;  // the system has no more threads to give; those that started do all the work
      }
#ifdef __linux__
      if (place) pthread_setaffinity_np(members_[i].native_handle(), sizeof elsewhere, &elsewhere);
#endif
      ++placed_;
    }
  }

 private:
  std::vector<std::thread> members_;
  std::atomic<std::int64_t> placed_{0};
#ifdef __linux__
  cpu_set_t usable_{};
#endif
};

}  // namespace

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
  if (const std::int64_t others = std::min<std::int64_t>(threads, count) - 1; others > 0) {
    Team team;
    team.start(others, work);
    work();
  } else {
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
