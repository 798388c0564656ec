// Each live row's nearest other rows by cosine distance, kept in step with a Collection.
#pragma once

#include "core/collection.h"

namespace reidsdk {

class Graph {
 public:
  // The lists' length, which only grows. They are shorter where there are too few rows.
  int64_t degree() const { return degree_; }
  bool current(const Collection& collection, int64_t degree) const {
    return degree <= degree_ && version_ == collection.version;
  }

  // Catches up with the collection, to the same lists as a fresh graph of at least this degree.
  // After an interrupt it can be run again.
  void repair(const Collection& collection, int64_t degree);
  // See Index::graph and Index::restore_graph.
  Array<int32_t> saved(const Collection& collection) const;
  void restore(const Collection& collection, const int32_t* neighbours, int64_t rows,
               int64_t degree);

  // At most `most` neighbours of a row, nearest first, and the distances to the same.
  std::span<const int32_t> neighbours(int64_t row, int64_t most) const {
    return std::span(rows_).subspan(row * degree_, std::min<int64_t>(most, lengths_[row]));
  }
  std::span<const float> distances(int64_t row, int64_t most) const {
    return std::span(distances_).subspan(row * degree_, neighbours(row, most).size());
  }

  // What is derived from the graph notes the stamp that it was made at. Later, it recomputes the
  // rows `touched` since: those that came or went, those whose list changed, and those within
  // `hops` steps of these through the first `fan` places of a list.
  int64_t stamp() const { return stamp_; }
  std::vector<int32_t> touched(int64_t since, int64_t fan, int hops) const;

 private:
  void resize(int64_t count, int64_t degree);
  void search(const Collection& collection, std::span<const int32_t> which);
  void offer(const Collection& collection, std::span<const int32_t> added, const RowSet& takers);
  void insert(int64_t row, int32_t neighbour, float distance);

  int64_t degree_ = 0;
  std::vector<int32_t> rows_, lengths_;
  std::vector<float> distances_;
  std::vector<int64_t> stamps_;  // when each list last changed
  std::vector<int32_t> lost_;    // rows whose restored list was incomplete
  int64_t stamp_ = 0;
  int64_t version_ = -1;  // of the collection, at the last repair
  int64_t covered_ = 0;   // rows that every list has been compared with
  int64_t removed_ = 0;   // removed rows that no list holds any more
};

}  // namespace reidsdk
