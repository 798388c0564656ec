// A readers-writer lock whose waits can be interrupted, and whose readers cannot starve a writer.
#pragma once

#include <chrono>
#include <mutex>
#include <shared_mutex>

#include "reidsdk/errors.h"
#include "reidsdk/interrupt.h"

namespace reidsdk {

class Gate {
 public:
  using Turn = std::unique_lock<std::timed_mutex>;
  using Shared = std::shared_lock<std::shared_timed_mutex>;
  using Alone = std::unique_lock<std::shared_timed_mutex>;

  // Everybody takes a turn to get in, and a writer keeps its turn while it waits for the readers.
  Turn turn() { return wait_for<Turn>(turnstile_); }
  Shared share(const Turn&) { return wait_for<Shared>(contents_); }
  // Jumps the queue, for a short read that must not wait for a writer's many stints.
  Shared glance() { return wait_for<Shared>(contents_); }
  Alone clear(const Turn&) { return wait_for<Alone>(contents_); }

 private:
  template <class Lock, class Mutex>
  static Lock wait_for(Mutex& mutex) {
    Lock lock(mutex, std::try_to_lock);
    while (!lock) {
      InterruptScope::poll();
      (void)lock.try_lock_until(std::chrono::system_clock::now() + std::chrono::milliseconds(20));
    }
    return lock;
  }

  std::timed_mutex turnstile_;
  std::shared_timed_mutex contents_;
};

// Marks this thread as inside an index. A signal handler or callback that came back into the same
// index would wait for its own thread, so it is refused.
class Visit {
 public:
  explicit Visit(const void* index) : index_(index), outer_(innermost()) {
    for (const Visit* visit = outer_; visit; visit = visit->outer_) {
      if (visit->index_ != index) continue;
      throw InputError(
          "a signal handler or callback cannot use the index whose call it interrupted; raise an "
          "exception or set a flag there, and use the index afterwards");
    }
    innermost() = this;
  }
  Visit(const Visit&) = delete;
  ~Visit() { innermost() = outer_; }

 private:
  static const Visit*& innermost() {
    thread_local const Visit* visit = nullptr;
    return visit;
  }

  const void* const index_;
  const Visit* const outer_;
};

}  // namespace reidsdk
