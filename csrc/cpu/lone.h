// The search for one query in a large table, whose time goes on reading the sketch.
//
// So it reads the sketch's narrowest level first. That bounds too loosely to prune with a threshold
// that is still settling, so there are two passes. The first writes down every row's lower bound.
// The second scores the rows with the least, which gives nearly the final threshold, and then all
// that this does not rule out. If those are too many, the next level is read.
#pragma once

#include <optional>

#include "cpu/collector.h"

namespace reidsdk::cpu {

// The best k for the scan's one query, or nothing if no level bounds the rows well enough.
std::optional<std::vector<Entry>> search_alone(const Kernels& kernels, int threads,
                                               const Scan& scan, int64_t k);

}  // namespace reidsdk::cpu
