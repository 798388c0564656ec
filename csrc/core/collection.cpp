#include "core/collection.h"

#include <cmath>
#include <string>

#include "reidsdk/interrupt.h"

namespace reidsdk {

std::vector<double> load_checked(const Device& device, Vectors from, bool normalise, Rows to,
                                 const char* noun) {
  if (!from.rows) return {};
  std::vector<double> norms = device.load(from, normalise, to);
  for (int64_t i = 0; i < from.rows; ++i) {
    const double norm = norms[i] = std::sqrt(norms[i]);
    const char* fault = nullptr;
    if (!std::isfinite(norm)) {
      fault = " holds a NaN or an infinite value";
    } else if (norm == 0) {
      fault = " is all zeros; leave out the rows of invalid boxes";
    } else if (!normalise && !is_squarable(norm)) {
      fault = " has a length outside 1e-15 to 1e15, which float32 cannot square; rescale it";
    }
    if (fault) throw InputError(noun + (" " + std::to_string(i)) + fault);
  }
  return norms;
}

void Collection::append(int64_t count, const std::function<void(Rows)>& fill) {
  const int64_t first = rows().count;
  if (!count) return;
  table.resize(first + count);
  try {
    fill(rows().slice(first, count));
    live.resize(first + count);
    const InterruptScope uninterrupted([] {});
    table.changed({});
  } catch (...) {
    table.resize(first);
    live.resize(first);
    throw;
  }
  for (int64_t row = first; row < first + count; ++row) live.insert(row);
  live_count += count;
  ++version;
}

void Collection::remove(std::span<const int32_t> which) {
  if (which.empty()) return;
  const InterruptScope uninterrupted([] {});
  const Lists nothing{std::vector<int64_t>(which.size() + 1), {}, {}};
  device.combine(rows(), nothing, rows(), {.targets = which});
  for (int32_t row : which) live.erase(row);
  live_count -= std::ssize(which);
  ++version;
  table.changed(which);
}

Collection Collection::pooled_with(Rows queries) const {
  const int64_t count = rows().count;
  Collection pool(device, dimension, threads);
  pool.append(count + queries.count, [&](Rows to) {
    device.copy(rows(), to.slice(0, count));
    device.copy(queries, to.slice(count, queries.count));
  });
  for (int64_t row = 0; row < count; ++row) {
    if (!live.has(row)) pool.live.erase(row);
  }
  pool.live_count = live_count + queries.count;
  pool.version = version + 1;
  return pool;
}

Nearest Collection::nearest(Rows queries, int64_t k) const {
  k = std::min(k, live_count);
  Nearest found(queries.count, k);
  if (k && queries.count) {
    const std::vector<float> ones(queries.count, 1);
    device.top_k(table.scan(queries, ones, live.bits()), k, found.taker());
  }
  return found;
}

}  // namespace reidsdk
