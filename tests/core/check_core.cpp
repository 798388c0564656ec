// Drives the core through its public headers, at every instruction level that the machine has.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <thread>

#include "reidsdk/evaluate.h"
#include "reidsdk/index.h"
#include "reidsdk/interrupt.h"
#include "reidsdk/simd.h"

using namespace reidsdk;

#define CHECK(condition)                                         \
  if (!(condition)) {                                            \
    std::printf("line %d: %s is false\n", __LINE__, #condition); \
    std::exit(1);                                                \
  }

namespace {

enum Kind { kPeople, kDuplicates, kHugeComponent, kSigns };

struct Data {
  Data(Kind kind, int64_t rows, int64_t dimension) : dimension(dimension) {
    std::mt19937 random(static_cast<unsigned>(rows * dimension));
    const auto uniform = [&] { return static_cast<float>(random() % 2000) / 1000 - 0.9995f; };
    const int64_t people = kind == kPeople ? rows / 6 + 1 : 3;
    std::vector<float> centres(people * dimension);
    std::ranges::generate(centres, uniform);
    for (int64_t i = 0; i < rows * dimension; ++i) {
      const float centre = centres[i % (people * dimension)];
      values.push_back(kind == kPeople       ? centre + 0.4f * uniform()
                       : kind == kDuplicates ? centre
                       : kind == kSigns      ? (i / dimension % 2 ? 1.f : -1.f)
                                             : uniform() * (i % dimension ? 1 : 1e4f));
    }
  }
  Vectors rows(int64_t first, int64_t count) const {
    return {values.data() + first * dimension, count, dimension};
  }

  int64_t dimension;
  std::vector<float> values;
};

template <class Value>
bool same(const Array<Value>& a, const Array<Value>& b) {
  return a.rows == b.rows && a.columns == b.columns &&
         std::equal(a.values.get(), a.values.get() + a.rows * a.columns, b.values.get());
}

template <class Error, class Call>
bool throws(Call call) {
  try {
    call();
  } catch (const Error&) {
    return true;
  }
  return false;
}

double literal_distance(Metric metric, const float* a, const float* b, int64_t dimension) {
  double ab = 0, aa = 0, bb = 0, squares = 0;
  for (int64_t i = 0; i < dimension; ++i) {
    const double x = a[i], y = b[i];
    ab += x * y, aa += x * x, bb += y * y, squares += (x - y) * (x - y);
  }
  return metric == Metric::kCosine ? 1 - ab / std::sqrt(aa * bb) : std::sqrt(squares);
}

void check_top_k(const Index& index, Vectors queries, int64_t k, const Rerank& rerank) {
  const Array<float> all = index.distances(queries, rerank);
  const Matches found = index.search(queries, k, rerank);
  CHECK(found.indices.columns == std::min(k, index.size()));
  for (int64_t i = 0; i < queries.rows; ++i) {
    std::vector<int64_t> order(index.rows());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t row) { return all[i][row]; });
    for (int64_t j = 0; j < found.indices.columns; ++j) {
      CHECK(found.indices[i][j] == order[j] && found.distances[i][j] == all[i][order[j]]);
    }
  }
}

void search_equals_brute_force() {
  const int64_t shapes[][3] = {{1, 1, 1}, {17, 3, 2}, {97, 1031, 4}, {1203, 131, 13}};
  for (const auto [rows, dimension, count] : shapes) {
    for (Kind kind : {kPeople, kDuplicates, kHugeComponent, kSigns}) {
      const Data data(kind, rows + count, dimension);
      for (Metric metric : {Metric::kCosine, Metric::kEuclidean}) {
        Index index(dimension, {.metric = metric, .threads = 3});
        index.add(data.rows(0, rows));
        for (int64_t k : {1, 40}) check_top_k(index, data.rows(rows, count), k, {});
        const Array<float> first = index.distances(data.rows(rows, 1));
        for (int64_t row = 0; row < rows; ++row) {
          const double literal =
              literal_distance(metric, data.rows(rows, 1).data, data.rows(row, 1).data, dimension);
          CHECK(std::abs(first[0][row] - literal) <= 3e-6 * std::max(1.0, literal));
        }
      }
    }
  }
}

void search_through_a_basis_equals_brute_force() {
  Data data(kDuplicates, 4104, 384);
  for (std::size_t i = 0; i < data.values.size(); i += 13) data.values[i] += 0.01f * (i % 17);
  Index index(384, {.threads = 2});
  index.add(data.rows(0, 4099));
  check_top_k(index, data.rows(4099, 5), 3, {});
}

// The rows are many enough for the sketch's narrow levels.
void one_query_in_a_large_table_equals_brute_force(const Data& data) {
  Index index(data.dimension, {.threads = 2});
  index.add(data.rows(0, 80'700));
  for (int64_t k : {3, 40, 300}) check_top_k(index, data.rows(k, 1), k, {});
}

std::vector<Rerank> rerankers(int64_t dimension) {
  const auto metric =
      std::make_shared<Mahalanobis>(Mahalanobis{Data(kPeople, dimension, 3).values, dimension, 3});
  return {End{3, 8, 2}, End{2, 3, 1, metric, 0.5, true}, KReciprocal{7, 3}, Auto{}};
}

void a_changed_index_equals_a_fresh_one() {
  const Data data(kPeople, 305, 21);
  const Vectors queries = data.rows(300, 5);
  for (const Rerank& rerank : rerankers(21)) {
    Index index(21, {.threads = 2}), fresh(21);
    for (int64_t count : {1, 1, 3, 250, 45}) {
      index.add(data.rows(index.rows(), count));
      check_top_k(index, queries, 7, rerank);
    }
    std::vector<int64_t> gone(40);
    std::iota(gone.begin(), gone.end(), 0);
    const Array<int32_t> saved = index.graph();
    index.remove(gone);
    index.restore_graph(saved.values.get(), saved.rows, saved.columns);
    fresh.add(data.rows(40, 260));
    CHECK(same(index.search(queries, 9, rerank).distances,
               fresh.search(queries, 9, rerank).distances));
  }
}

void thresholds_and_groups_apply_before_the_top_k() {
  const Data data(kPeople, 400, 21);
  std::vector<int32_t> groups(397);  // the last rows have none
  for (int32_t row = 0; row < 397; ++row) groups[row] = row % 7;
  Index index(21, {.threads = 2});
  index.add(data.rows(0, 400));
  const Array<float> plain = index.distances(data.rows(0, 1));
  for (const Rerank& rerank : rerankers(21)) {
    const Array<float> all = index.distances(data.rows(0, 1), rerank);
    std::vector<int64_t> order(groups.size()), wanted;
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t row) { return all[0][row]; });
    for (int64_t row : order) {
      const bool met =
          std::ranges::count(wanted, groups[row], [&](int64_t r) { return groups[r]; });
      if (!met && 1 - plain[0][row] >= 0.4) wanted.push_back(row);
    }
    wanted.resize(9, -1);
    const Matches found =
        index.search(data.rows(0, 1), 9, rerank, {}, {.threshold = 0.4, .groups = groups});
    CHECK(std::ranges::equal(found.indices[0], wanted));
  }
}

void copies_of_the_gallery_score_perfectly() {
  const Data data(kDuplicates, 99, 9);
  std::vector<int64_t> people(99);
  for (int64_t i = 0; i < 99; ++i) people[i] = i % 3;
  Index index(9);
  index.add(data.rows(0, 99));
  for (const QueryScore& score : evaluate(index, {people}, data.rows(0, 99), {people})) {
    CHECK(score.first_match == 0 && score.average_precision == 1);
  }
  CHECK(throws<InputError>([&] { evaluate(index, {}, data.rows(0, 99), {people}); }));
}

void readers_run_beside_a_writer() {
  const Data data(kPeople, 1540, 64);
  const Vectors queries = data.rows(1500, 40);
  Index index(64, {.threads = 2});
  index.add(data.rows(0, 1400));
  std::atomic<bool> done = false;
  std::vector<std::thread> readers;
  for (const Rerank& rerank : {Rerank{}, Rerank{End{3, 8, 2}}, Rerank{Auto{}}}) {
    readers.emplace_back([&, rerank] {
      do {
        const Matches found = index.search(queries, 5, rerank);
        CHECK(std::ranges::is_sorted(found.distances[39]) && found.indices[39][4] < index.rows());
      } while (!done);
    });
  }
  for (int64_t row = 0; row < 10; ++row) {
    index.add(data.rows(index.rows(), 10));
    index.remove({&row, 1});
    index.prepare(End{3, 8, 2});
  }
  done = true;
  for (std::thread& reader : readers) reader.join();
  check_top_k(index, queries, 5, End{3, 8, 2});
}

void failures_leave_the_index_whole() {
  Data data(kPeople, 60'000, 8);
  Index index(8, {.threads = 2});
  index.add(data.rows(0, 60'000));
  struct Stop : std::exception {};
  CHECK(throws<Stop>([&] {
    const InterruptScope scope([] { throw Stop(); });
    index.prepare(End{3, 8, 2});
  }));
  data.values[100] = NAN;
  CHECK(throws<InputError>([&] { index.add(data.rows(0, 50)); }));
  CHECK(throws<InputError>([&] { index.search({nullptr, 1, 8}, 1); }));
  CHECK(throws<ResourceError>([&] { index.distances({data.values.data(), 1LL << 40, 8}); }));
  CHECK(throws<InputError>([&] { index.search({data.values.data(), 1LL << 61, 8}, 1); }));
  CHECK(index.size() == 60'000 && index.search(data.rows(7, 1), 1).indices[0][0] == 7);
}

}  // namespace

int main() {
  CHECK((End{.t = 3, .m = 8} == End{3, 8, 2}));  // Python's default
  const Data large(kPeople, 80'700, 208);
  for (Simd level : simd_levels()) {
    setenv("REIDSDK_SIMD", simd_name(level), 1);
    search_equals_brute_force();
    a_changed_index_equals_a_fresh_one();
    // The narrow levels' primitives are trivial at the plain level, which is slow.
    if (level != Simd::kPlain) one_query_in_a_large_table_equals_brute_force(large);
    std::printf("%s agrees with brute force\n", simd_name(level));
  }
  search_through_a_basis_equals_brute_force();
  thresholds_and_groups_apply_before_the_top_k();
  copies_of_the_gallery_score_perfectly();
  readers_run_beside_a_writer();
  failures_leave_the_index_whole();
}
