#include "cpu/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <span>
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

#ifdef __GLIBC__

// Worker threads, joined by the destructor. If the system has no more threads to give, those that
// started do all the work.
//
// Linux often queues a new thread behind its busy parent, for milliseconds, while other processors
// idle. So each is barred from its parent's processor until it runs. On a busy machine it may still
// be queued when the work is done, and it is then moved to the processor that the parent gives up.
class Team {
 public:
  Team(std::int64_t count, std::function<void()> work) : work_(std::move(work)), members_(count) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes)) return;
    const int here = sched_getcpu();
    placed_ = here >= 0 && sched_getaffinity(0, sizeof usable_, &usable_) == 0 &&
              count < CPU_COUNT(&usable_);
    if (placed_) {
      cpu_set_t elsewhere = usable_;
      CPU_CLR(here, &elsewhere);
      pthread_attr_setaffinity_np(&attributes, sizeof elsewhere, &elsewhere);
    }
    for (Member& member : members_) {
      member.team = this;
      if (pthread_create(&member.thread, &attributes, run, &member)) break;
      ++started_;
    }
    pthread_attr_destroy(&attributes);
  }

  ~Team() {
    // Sleeping would hand the processor to another process for far longer than most waits take.
    constexpr std::chrono::microseconds kSpin(100);
    const auto until = std::chrono::steady_clock::now() + kSpin;
    for (Member& member : std::span(members_).first(started_)) {
      bool joined = false;
      const bool recalled = recall(member);
      while (!recalled && !joined && std::chrono::steady_clock::now() < until) {
        joined = pthread_tryjoin_np(member.thread, nullptr) == 0;
      }
      if (!joined) pthread_join(member.thread, nullptr);
    }
  }

 private:
  enum State { kQueued, kWorking, kMoving, kMoved };
  struct Member {
    Team* team;
    pthread_t thread;
    std::atomic<State> state{kQueued};
  };

  static void* run(void* argument) {
    Member& member = *static_cast<Member*>(argument);
    const Team& team = *member.team;
    if (State queued = kQueued; member.state.compare_exchange_strong(queued, kWorking)) {
      if (team.placed_) sched_setaffinity(0, sizeof team.usable_, &team.usable_);
      team.work_();
    }
    while (member.state == kMoving) std::this_thread::yield();  // it must exist to be moved
    return nullptr;
  }

  static bool recall(Member& member) {
    if (State queued = kQueued; !member.state.compare_exchange_strong(queued, kMoving))
      return false;
    if (const int here = sched_getcpu(); here >= 0 && here < CPU_SETSIZE) {
      cpu_set_t one{};
      CPU_SET(here, &one);
      pthread_setaffinity_np(member.thread, sizeof one, &one);
    }
    member.state = kMoved;
    return true;
  }

  const std::function<void()> work_;
  std::vector<Member> members_;
  std::size_t started_ = 0;
  cpu_set_t usable_{};
  bool placed_ = false;
};

#else

// Worker threads, joined by the destructor.
class Team {
 public:
  Team(std::int64_t count, const std::function<void()>& work) {
    members_.reserve(count);
    try {
      while (std::ssize(members_) < count) members_.emplace_back(work);
    } catch (const std::system_error&) {
      // The system has no more threads to give; those that started do all the work.
    }
  }
  ~Team() {
    for (auto& member : members_) member.join();
  }

 private:
  std::vector<std::thread> members_;
};

#endif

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
    const Team team(others, work);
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
  // Ranges of a few milliseconds let an interrupt through, and several for each thread make up for
  // one that starts late.
  constexpr double kLongestRange = 4e6;
  constexpr std::int64_t kRangesEach = 8;
  const std::int64_t least = threads > 1 ? kRangesEach * threads : 1;
  const auto ranges = std::min(count, least + static_cast<std::int64_t>(total / kLongestRange));
  parallel_for(ranges, threads,
               [&](std::int64_t i) { task(i * count / ranges, (i + 1) * count / ranges); });
}

int resolve_threads(int requested) {
  constexpr int kMostThreads = 1024;  // more is surely a mistake
  if (requested < 0 || requested > kMostThreads) {
    throw InputError("threads must be at most " + std::to_string(kMostThreads) +
                     " and not negative, not " + std::to_string(requested));
  }
  if (requested > 0) return requested;
#ifdef __linux__
  cpu_set_t usable;
  if (sched_getaffinity(0, sizeof usable, &usable) == 0) return CPU_COUNT(&usable);
#endif
  return static_cast<int>(std::max(1u, std::thread::hardware_concurrency()));
}

}  // namespace reidsdk
