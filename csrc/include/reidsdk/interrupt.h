// Lets a host stop a long call.
#pragma once

#include <functional>

namespace reidsdk {

// While one lives, long calls made on its thread run `check` about every 50 ms, on that thread.
// Whatever `check` throws ends the call and leaves the index whole.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> check);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

  // Runs the calling thread's check, if it has one and it is due.
  static void poll();

 private:
  std::function<void()> check_;
  InterruptScope* outer_;
  double due_;
};

}  // namespace reidsdk
