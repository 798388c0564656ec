#include "reidsdk/interrupt.h"

#include <chrono>
#include <utility>

namespace reidsdk {
namespace {

constexpr double kPeriod = 0.05;
thread_local InterruptScope* innermost = nullptr;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)), due_(now() + kPeriod) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void InterruptScope::poll() {
  if (!innermost || now() < innermost->due_) return;
  innermost->check_();
  innermost->due_ = now() + kPeriod;
}

}  // namespace reidsdk
