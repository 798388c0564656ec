// Whittles a Sweep's candidates down to each query's best k, or the best of each of its k best
// groups.
#pragma once

#include "cpu/sweep.h"

namespace reidsdk::cpu {

// Keys are not negative, so entries order by key and then by row.
using Entry = std::uint64_t;
inline Entry entry_of(float key, int32_t row) {
  return Entry{std::bit_cast<std::uint32_t>(key)} << 32 | static_cast<std::uint32_t>(row);
}
inline float key_of(Entry entry) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(entry >> 32));
}
inline int32_t row_of(Entry entry) { return static_cast<int32_t>(entry); }

// Serves each query of a block in turn, so that its scratch space is shared.
class Collector {
 public:
  Collector(const Kernels& kernels, const Scan& scan, int64_t k)
      : kernels_(kernels), scan_(scan), k_(k) {}

  // Lowers `admit` to about the k-th upper bound, and drops the rows that this rules out.
  void tighten(Candidates& list);
  // Scores the entries in [first, last) whose bounds' midpoint is at most `ceiling`.
  void score(int64_t query, Candidates& list, int64_t first, int64_t last,
             float ceiling = std::numeric_limits<float>::infinity());
  // Appends to `to` the entries from `first` on that are nearer than their row's limit, if it has
  // one.
  void offer(int64_t query, Candidates& list, int64_t first, std::span<const float> limits,
             std::vector<Entry>& to);
  // Tightens; then, if many are left, scores the likeliest k, whose true distances rule out more
  // than their bounds did.
  void sharpen(int64_t query, Candidates& list);
  // Scores what is left and keeps the best k, which it returns in order. Only rows after all of
  // those seen so far may be added afterwards.
  std::span<const Entry> settle(int64_t query, Candidates& list);

  // Sorts scored entries, and keeps the best k.
  void keep_best(std::vector<Entry>& entries);

 private:
  void make_room(int64_t count);
  // Scores the entries i in [first, last) that are chosen(i) and not yet scored.
  template <class Chosen>
  void score_if(int64_t query, Candidates& list, int64_t first, int64_t last, Chosen chosen);
  // The least of `values` in each group of the list's rows. places_ gets each entry's place in it.
  std::span<const float> least_by_group(const Candidates& list, const float* values);
  // A value that k rows or groups reach, or infinity if there are fewer.
  float cut(std::span<const float> values) const;
  void forget_groups(int64_t most);
  // The place of a row's group among those met since, where a new one comes last.
  int32_t place_of_group(int32_t row);

  const Kernels& kernels_;
  const Scan& scan_;
  const int64_t k_;
  std::vector<int32_t> places_, rows_;
  std::vector<float> sums_;
  std::vector<Entry> entries_;
  std::vector<float> least_;
  struct Slot {
    int32_t group, place;
  };
  std::vector<Slot> slots_;  // a hash table
  int32_t groups_met_ = 0;
};

}  // namespace reidsdk::cpu
