// Work shared among threads. None outlives the call, so a host may fork or unload the library.
#pragma once

#include <cstdint>
#include <functional>

namespace reidsdk {

// Runs task(0) .. task(count - 1) on up to `threads` threads, the caller's among them. The caller
// polls for an interrupt between its tasks. The first exception stops the rest and is rethrown.
void parallel_for(std::int64_t count, int threads, const std::function<void(std::int64_t)>& task);

// How many of `threads` are worth starting for work that takes one thread about `nanoseconds`.
int threads_worth(double nanoseconds, int threads);

// Runs task(begin, end) over ranges that cover [0, count), for items of about `nanoseconds` each.
void parallel_ranges(std::int64_t count, double nanoseconds, int threads,
                     const std::function<void(std::int64_t, std::int64_t)>& task);

// `requested`, or for 0 the number of processors that this process may use.
int resolve_threads(int requested);

}  // namespace reidsdk
