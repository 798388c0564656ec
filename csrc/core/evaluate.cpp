// No ranking is sorted: the metrics need only the number of other people before each true match.
#include "reidsdk/evaluate.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "core/selection.h"
#include "cpu/threads.h"

namespace reidsdk {
namespace {

void check(Labels labels, int64_t rows, bool cameras, const char* noun) {
  for (const auto& given : {labels.people, cameras ? labels.cameras : labels.people}) {
    if (std::ssize(given) == rows) continue;
    throw InputError("there are " + std::to_string(rows) + " " + noun + " but " +
                     std::to_string(given.size()) + " ids or cameras for them");
  }
}

// `matches` are in order.
QueryScore score(std::span<const float> distances, std::span<const Place> matches, int64_t person,
                 std::span<const int64_t> people) {
  if (matches.empty()) return {-1, NAN, NAN, NAN};
  std::vector<int64_t> strangers(matches.size() + 1);  // just before each match
  const float last = matches.back().first;
  for (int32_t row = 0; row < std::ssize(distances); ++row) {
    if (distances[row] > last || people[row] == person) continue;
    ++strangers[std::ranges::lower_bound(matches, Place(distances[row], row)) - matches.begin()];
  }
  double step = 0, trapezoid = 0, rank = -1;
  const auto count = static_cast<double>(matches.size());
  for (std::size_t i = 0; i < matches.size(); ++i) {
    rank += 1 + static_cast<double>(strangers[i]);
    const double precision = (i + 1) / (rank + 1), before = rank > 0 ? i / rank : 1;
    step += precision;
    trapezoid += (before + precision) / 2;
  }
  return {strangers[0], step / count, trapezoid / count, count / (rank + 1)};
}

}  // namespace

std::vector<QueryScore> evaluate(const Index& gallery, Labels truth, Vectors queries, Labels asked,
                                 const Rerank& rerank) {
  const bool cameras = !truth.cameras.empty() || !asked.cameras.empty();
  check(asked, queries.rows, cameras, "queries");
  const auto person_of = [&](int32_t row) { return truth.people[row]; };
  std::vector<int32_t> by_person = row_range(0, std::ssize(truth.people));
  std::ranges::sort(by_person, {}, person_of);

  std::vector<QueryScore> scores(queries.rows);
  gallery.visit_distances(queries, rerank, [&](int64_t first, const Array<float>& block) {
    check(truth, block.columns, cameras, "gallery rows");
    parallel_ranges(block.rows, block.columns, gallery.threads(), [&](int64_t begin, int64_t end) {
      std::vector<Place> matches;
      for (int64_t query = first + begin; query < first + end; ++query) {
        const auto distances = block[query - first];
        matches.clear();
        for (int32_t row :
             std::ranges::equal_range(by_person, asked.people[query], {}, person_of)) {
          if (cameras && truth.cameras[row] == asked.cameras[query]) continue;
          if (std::isfinite(distances[row])) matches.emplace_back(distances[row], row);
        }
        std::ranges::sort(matches);
        scores[query] = score(distances, matches, asked.people[query], truth.people);
      }
    });
  });
  return scores;
}

}  // namespace reidsdk
