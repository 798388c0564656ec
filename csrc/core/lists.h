// Builds a list of rows for each of many rows.
#pragma once

#include <algorithm>

#include "core/device.h"
#include "core/memory.h"
#include "cpu/threads.h"

namespace reidsdk {

// `make_writer` gives each range of [0, count) its own writer(i, lists), which pushes list i.
template <class MakeWriter>
Lists build_lists(int64_t count, int threads, MakeWriter make_writer) {
  constexpr int64_t kPartsEach = 8;  // enough to even out the threads
  constexpr int64_t kRun = 256;      // lists that are worth a task, and that tell the mean length
  const int64_t parts = std::min<int64_t>(kPartsEach * threads, 1 + count / kRun);
  std::vector<Lists> built(parts);
  parallel_for(parts, threads, [&](int64_t part) {
    auto write = make_writer();
    Lists& lists = built[part];
    for (int64_t i = part * count / parts; i < (part + 1) * count / parts; ++i) {
      write(static_cast<int32_t>(i), lists);
      lists.close();
      if (lists.count() % kRun) continue;
      const double length = static_cast<double>(lists.rows.size()) / lists.count();
      require_memory(length * count * (sizeof(int32_t) + sizeof(float)), "the neighbour lists");
    }
  });
  Lists all;
  std::size_t entries = 0;
  for (const Lists& part : built) entries += part.rows.size();
  all.rows.reserve(entries);
  all.values.reserve(entries);
  for (Lists& part : built) {
    const int64_t offset = all.starts.back();
    for (int64_t i = 1; i <= part.count(); ++i) all.starts.push_back(offset + part.starts[i]);
    all.rows.insert(all.rows.end(), part.rows.begin(), part.rows.end());
    all.values.insert(all.values.end(), part.values.begin(), part.values.end());
    part = {};
  }
  return all;
}

}  // namespace reidsdk
