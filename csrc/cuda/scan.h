// The three scans of core/device.h, a tile of queries at a time.
//
// top_k never holds a (queries, rows) matrix. It bounds a sample of the rows from above, which
// gives each query a threshold; bounds every row from below and keeps those under the threshold;
// and scores exactly the few that the k best of them cannot rule out. A query that keeps too many,
// as among duplicates, is scored against every row instead, as are all queries where k is large.
#pragma once

#include "cuda/gpu.h"
#include "cuda/sketch.h"

namespace reidsdk::cuda {

// These change what a scan costs and never its result. Tests shrink them to reach every path.
struct Budget {
  int64_t scratch_bytes = 256 << 20;  // for one tile, unless a single query needs more
  int64_t spare_candidates = 1024;    // room a query, beyond what its sample predicts
  int64_t part_keys = 8192;           // the fewest that one block chooses among, of a longer row
  int threads = 1;                    // for copying to and from the host
};

std::unique_ptr<Device> make_device(int gpu, Budget budget);

// Lives for one call, during which the GPU is current.
class Scanner {
 public:
  Scanner(Gpu& gpu, const Budget& budget, const Scan& scan);

  void distances(float* to);
  void top_k(int64_t k, const Deliver& deliver);
  Lists within(std::span<const float> limits);

 private:
  struct CodedQueries;
  struct Nearest;
  struct Plan;

  Metric tile(int64_t first, int64_t count) const;
  // How many queries of `bytes` each go in a tile, so that the tiles are about equal.
  int64_t tile_size(int64_t bytes, int64_t most = INT32_MAX) const;
  Plan plan(int64_t k) const;
  std::unique_ptr<Nearest> queue_bounded(const Metric& metric, const Plan& plan);
  // Of the queries in `chosen`, or of all if it is empty.
  std::unique_ptr<Nearest> queue_plain(const Metric& metric, std::span<const int32_t> chosen,
                                       const Plan& plan);
  void finish(const Nearest& nearest, const Plan& plan);

  const Current current_;
  Gpu& gpu_;
  const Budget& budget_;
  const Scan& scan_;
  const Array<float> query_bias_, row_bias_;
  const Array<std::uint8_t> allowed_;
};

}  // namespace reidsdk::cuda
