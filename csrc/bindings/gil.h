// Running the core without the GIL.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>

#include "reidsdk/interrupt.h"

namespace reidsdk::bindings {

// Releases the GIL while it lives, but for a moment now and then to see if Ctrl-C was pressed.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() { reacquire(); }

 private:
  struct Release {
    PyThreadState*& thread;
    ~Release() { thread = PyEval_SaveThread(); }
  };

  // A Python that is shutting down ends a daemon thread here by unwinding it, which would abort the
  // process at the first destructor. The thread waits for the exit instead.
  void reacquire() noexcept {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

  const InterruptScope interruptible_{[this] {
    reacquire();
    const Release afterwards{thread_};
    if (PyErr_CheckSignals()) throw pybind11::error_already_set();
  }};
  PyThreadState* thread_ = PyEval_SaveThread();
};

}  // namespace reidsdk::bindings
