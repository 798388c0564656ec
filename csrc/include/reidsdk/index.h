// Exact search and re-ranking over a gallery of vectors, on the CPU or a GPU.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "reidsdk/errors.h"
#include "reidsdk/rerank.h"
#include "reidsdk/vectors.h"

namespace reidsdk {

constexpr std::int64_t kMaxDimension = 65'536;
constexpr std::int64_t kMaxRows = 2'000'000'000;

enum class Metric { kCosine, kEuclidean };

struct IndexOptions {
  Metric metric = Metric::kCosine;
  int gpu = -1;     // the CUDA device that holds and scans the rows, or -1 for the CPU
  int threads = 0;  // 0: one for each processor that this process may use
};

// A contiguous (rows, columns) matrix in host memory.
template <class Value>
struct Array {
  std::shared_ptr<Value[]> values;
  std::int64_t rows = 0;
  std::int64_t columns = 0;

  std::span<Value> operator[](std::int64_t row) const {
    return {values.get() + row * columns, static_cast<std::size_t>(columns)};
  }
};

// Both apply before the k nearest rows are chosen, whatever ranks them.
struct SearchOptions {
  // Only rows with at least this plain cosine are returned. It needs a cosine index.
  std::optional<double> threshold = {};
  // A number for each row, from row 0. Of the rows that share one, only the nearest is returned.
  // Rows past its end are not allowed.
  std::optional<std::span<const std::int32_t>> groups = {};
};

// One row a query, nearest first, with ties going to the lower row number. Where SearchOptions
// leave a query too few rows, its last places hold row -1, an infinite distance and a similarity of
// -inf.
struct Matches {
  Array<std::int64_t> indices;
  Array<float> distances;
  Array<float> similarities;  // always the plain cosine
};

// Any number of threads may read an index while one changes it. A call that throws leaves it as it
// was. Results do not depend on the batch size, the threads, the instruction set or the device.
class Index {
 public:
  explicit Index(std::int64_t dimension, IndexOptions options = {});
  ~Index();
  Index(Index&&) noexcept;
  Index& operator=(Index&&) noexcept;

  std::int64_t dimension() const;
  int threads() const;
  std::int64_t size() const;  // live rows
  std::int64_t rows() const;  // rows ever added; a removed row's number is not used again

  // Returns the number of the first new row. A NaN, infinite or zero row is refused.
  std::int64_t add(Vectors vectors);
  // Appends rows that vectors() gave, bit for bit. Those that are zero count as removed.
  void restore_rows(Vectors stored);
  // Makes room for this many rows in all, so that adding them in batches copies nothing twice.
  void reserve(std::int64_t rows);
  // Erases rows, which must be live. The others keep their numbers.
  void remove(std::span<const std::int64_t> rows);
  // The stored form of some rows: of unit length under the cosine, and zero once removed.
  Array<float> vectors(std::span<const std::int64_t> rows) const;

  // Builds or repairs what `rerank` needs now, rather than at its next use.
  void prepare(const Rerank& rerank) const;

  // Each query's min(k, rows allowed) nearest rows. `allow` has a flag for each row, from row 0;
  // rows past its end are not allowed. It restricts the results and not the neighbourhoods.
  Matches search(Vectors queries, std::int64_t k, const Rerank& rerank = {},
                 std::optional<std::span<const bool>> allow = {},
                 const SearchOptions& options = {}) const;

  // The (queries, rows()) matrix of distances, infinite for removed rows.
  Array<float> distances(Vectors queries, const Rerank& rerank = {}) const;
  // The same a block of queries at a time. `visit` gets the first query's number and the block,
  // which is valid until it returns, and must not call this index.
  void visit_distances(Vectors queries, const Rerank& rerank,
                       const std::function<void(std::int64_t, const Array<float>&)>& visit) const;

  // Each row's nearest other rows, for as many rows and neighbours as re-ranking has needed so far.
  // A missing or removed neighbour is -1.
  Array<std::int32_t> graph() const;
  // Adopts a saved graph() of the first `rows` rows. A list with a -1 in it is searched again.
  void restore_graph(const std::int32_t* neighbours, std::int64_t rows, std::int64_t columns);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace reidsdk
