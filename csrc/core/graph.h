// Each live row's nearest other rows by cosine distance, kept in step with a Collection.
//
// Rows join in order, a block at a time. One scan of the rows so far finds both the block's own
// neighbours and the earlier rows that want it, so each pair of rows is compared once.
#pragma once

#include "core/collection.h"
#include "core/stint.h"

namespace reidsdk {

class Graph {
 public:
  // The farthest rows from a vector are the nearest to its opposite, and their distances are those.
  enum Kind { kNearest, kFarthest };
  explicit Graph(Kind kind = kNearest) : kind_(kind) {}

  // The lists' length, which only grows. They are shorter where there are too few rows.
  int64_t degree() const { return degree_; }
  bool current(const Collection& collection, int64_t degree) const {
    return degree <= degree_ && version_ == collection.version;
  }

  // Catches up with the collection, to the same lists as a fresh graph of at least this degree.
  // Returns how many rows are left to do when the stint is over. After that, or an interrupt, it
  // can be run again, even if the collection has changed.
  int64_t repair(const Collection& collection, int64_t degree,
                 const Stint& stint = Stint(INFINITY));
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
  // rows `touched` since: those that came or went, those whose list changed, and those that have
  // one of these in the first `fan` places of their list.
  int64_t stamp() const { return stamp_; }
  std::vector<int32_t> touched(int64_t since, int64_t fan) const;

 private:
  void resize(int64_t count, int64_t degree);
  void note_losses(const Collection& collection);
  // Finds the lists of `which` among the rows under `end`, and offers them to the first `takers`.
  void search(const Collection& collection, std::span<const int32_t> which, int64_t end,
              int64_t takers);
  void note_change(int64_t row);
  void insert(int64_t row, int32_t neighbour, float distance);

  Kind kind_;
  std::optional<Pace> pace_;
  int64_t degree_ = 0;
  std::vector<int32_t> rows_, lengths_;
  std::vector<float> distances_;
  std::vector<float> limits_;    // how near a later row must be to enter each list
  std::vector<int64_t> stamps_;  // when each list last changed
  std::vector<int32_t> lost_;    // rows whose list lost a neighbour, in order
  int64_t stamp_ = 0;
  int64_t version_ = -1;  // of the collection, at the last repair
  int64_t covered_ = 0;   // rows that have joined
  int64_t removed_ = 0;   // removed rows whose loss has been noted
};

}  // namespace reidsdk
