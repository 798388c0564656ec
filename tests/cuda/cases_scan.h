// The scans. The reference is the CPU's full matrix of distances, sorted: it rests on no bound.
#pragma once

#include <cmath>
#include <thread>
#include <utility>

#include "cases.h"

namespace cases {

struct Search {
  Matrix queries, rows;
  Scan::Form form = Scan::kProduct;
  std::vector<float> query_bias = std::vector<float>(queries.rows, 1000);
  std::vector<float> row_bias = {};
  std::vector<std::uint8_t> allowed = {};
  cuda::Budget budget = {};

  bool allows(int64_t row) const { return allowed.empty() || (allowed[row / 8] >> row % 8 & 1); }

  template <class Work>
  void on(const Device& device, Work work) const {
    const Held held_queries(device, queries), held_rows(device, rows);
    const auto sketch = device.sketch();
    sketch->update(held_rows.rows, {});
    work(device, Scan{form, held_queries.rows, held_rows.rows, sketch.get(), query_bias, row_bias,
                      allowed});
  }

  std::vector<float> distances(const Device& device) const {
    std::vector<float> all(queries.rows * rows.rows);
    on(device, [&](const Device&, const Scan& scan) { device.distances(scan, all.data()); });
    return all;
  }

  void check_top_k(const Device& gpu, const Scan& scan, int64_t k) const {
    const std::vector<float> all = distances(*cpu_device(1));
    std::vector<int32_t> found, wanted;
    std::vector<float> found_distances, wanted_distances;
    gpu.top_k(scan, k, [&](int64_t first, auto some_rows, auto some_distances) {
      expect(first * k == std::ssize(found));
      found.insert(found.end(), some_rows.begin(), some_rows.end());
      found_distances.insert(found_distances.end(), some_distances.begin(), some_distances.end());
    });
    for (int64_t query = 0; query < queries.rows; ++query) {
      std::vector<std::pair<float, int32_t>> ranked;
      for (int32_t row = 0; row < rows.rows; ++row) {
        if (allows(row)) ranked.emplace_back(all[query * rows.rows + row], row);
      }
      std::partial_sort(ranked.begin(), ranked.begin() + k, ranked.end());
      for (const auto& [distance, row] : std::span(ranked).first(k)) {
        wanted.push_back(row), wanted_distances.push_back(distance);
      }
    }
    expect(found == wanted);
    expect(same_bits(found_distances, wanted_distances));
  }

  void check_top_k(std::initializer_list<int64_t> sizes) const {
    on(*cuda::make_device(0, budget), [&](const Device& gpu, const Scan& scan) {
      for (const int64_t k : sizes) check_top_k(gpu, scan, k);
    });
  }

  // `within` returns every pair under its limit, so limits a hair over the distances test the lower
  // bound of each pair that they single out.
  void check_within(const std::vector<float>& limits) const {
    const std::vector<float> all = distances(*cpu_device(1));
    on(*cuda::make_device(0, budget), [&](const Device& gpu, const Scan& scan) {
      const Lists lists = gpu.within(scan, limits);
      expect(lists.count() == queries.rows);
      std::vector<float> found(all.size(), -1), wanted(all.size(), -1);
      for (int64_t query = 0; query < queries.rows; ++query) {
        for (int64_t i = lists.starts[query]; i < lists.starts[query + 1]; ++i) {
          expect(std::exchange(found[query * rows.rows + lists.rows[i]], lists.values[i]) == -1);
        }
      }
      for (int64_t i = 0; i < std::ssize(all); ++i) {
        if (allows(i % rows.rows) && all[i] < limits[i % rows.rows]) wanted[i] = all[i];
      }
      expect(same_bits(found, wanted));
    });
  }

  void check_lower_bounds() const {
    std::vector<float> limits = distances(*cpu_device(1));
    limits.resize(rows.rows);
    for (float& limit : limits) limit = std::nextafter(limit, INFINITY);
    check_within(limits);
  }
};

constexpr Scan::Form kForms[] = {Scan::kProduct, Scan::kEuclidean};

inline const Case all_distances("distances", [] {
  for (const auto form : kForms) {
    Search search{noise(37, 29, 1), noise(83, 29, 2), form};
    search.query_bias = noise(37, 1, 3).values, search.row_bias = noise(83, 1, 4).values;
    agree([&](const Device& on) { return search.distances(on); }, {.scratch_bytes = 7000});
  }
});

inline const Case groups_and_first_rows("top_groups, top_k_within and fetch", [] {
  const Search search{noise(5, 24, 1), noise(301, 24, 2)};
  const auto results = [&](const Device& on) {
    std::vector<float> all;
    const auto keep = [&](int64_t, std::span<int32_t> rows, std::span<float> distances) {
      all.insert(all.end(), rows.begin(), rows.end());
      all.insert(all.end(), distances.begin(), distances.end());
    };
    search.on(on, [&](const Device& device, Scan scan) {
      std::vector<int32_t> groups(301, 0);
      groups[7] = 1, groups[250] = groups[300] = 2;
      scan.groups = groups;
      for (const int64_t k : {2, 4}) device.top_groups(scan, k, keep);

      scan.groups = {};
      scan.rows.count = 203;  // fewer than the sketch holds
      for (const int64_t limited : {0, 131}) {
        const Lists near = device.top_k_within(scan, 3, keep, std::vector<float>(limited, 999));
        expect(near.count() == 5 && near.rows.empty() == !limited);
        std::vector<float> matrix(5 * limited);
        for (int64_t i = 0; i < 5; ++i) {
          for (int64_t j = near.starts[i]; j < near.starts[i + 1]; ++j)
            matrix.at(i * limited + near.rows[j]) = near.values[j];
        }
        all.insert(all.end(), matrix.begin(), matrix.end());
      }
      all.resize(all.size() + 2 * 24);
      device.fetch(scan.rows, std::vector<int32_t>{200, 3}, &all[all.size() - 2 * 24]);
    });
    return all;
  };
  agree(results, {});
});

inline const Case few_queries("top_k of few queries", [] {
  for (const auto form : kForms) {
    Search{noise(1, 130, 1, 3), noise(301, 130, 2, 3), form}.check_top_k({1, 9});
    Search{noise(19, 3, 3), noise(97, 3, 4), form}.check_top_k({3});
  }
});

inline const Case many_queries("top_k of many queries, in tiles, with biases", [] {
  Search search{noise(141, 70, 1, 1), noise(203, 70, 2, 1)};
  search.query_bias = noise(141, 1, 3, 200).values, search.row_bias = noise(203, 1, 4).values;
  search.check_top_k({5});
  search.queries = noise(70, 70, 5, 1), search.query_bias.resize(70);
  search.budget.scratch_bytes = 80'000;
  search.check_top_k({2});
});

inline const Case any_shape("top_k of random shapes", [] {
  std::mt19937 random(1);
  for (int trial = 0; trial < 12; ++trial) {
    const int64_t queries = 1 + random() % (trial % 4 ? 4 : 40), rows = 32 + random() % 400;
    const int64_t dimension = 1 + random() % 140;
    Search search{noise(queries, dimension, random(), trial % 3),
                  noise(rows, dimension, random(), trial % 3), kForms[trial % 2]};
    search.budget = {.scratch_bytes = 1 << (12 + random() % 8), .spare_candidates = 0};
    search.check_top_k({static_cast<int64_t>(1 + random() % (rows / 28))});
  }
});

inline const Case large_k("top_k for any k", [] {
  Search search{noise(3, 5, 1), noise(2500, 5, 2)};
  search.budget.part_keys = 64, search.budget.scratch_bytes = 60'000;
  search.check_top_k({70, 100, 300, 2049, 2500});
  Search{noise(2, 5, 1), noise(1, 5, 2)}.check_top_k({1});
});

inline const Case filtered("top_k among allowed rows", [] {
  Search search{noise(4, 20, 1), noise(403, 20, 2)};
  search.allowed.assign(51, 0x52);
  search.check_top_k({4, 100});
  search.allowed.assign(51, 0);
  search.allowed[0] = 0x81, search.allowed[50] = 0x04;  // too few for the sample to meet
  search.check_top_k({1, 3});
});

inline const Case duplicates("top_k among duplicates", [] {
  for (const auto form : kForms) {
    Search search{noise(6, 12, 1), noise(600, 12, 2), form};
    for (int64_t row = 0; row < 600; ++row) {
      if (row % 3 > 0) std::copy_n(search.queries[1], 12, search.rows[row]);
    }
    std::copy_n(search.queries[1], 12, search.queries[4]);
    search.check_top_k({3});
    search.budget = {.scratch_bytes = 8000, .spare_candidates = 0, .part_keys = 50};
    search.check_top_k({3});
  }
});

inline const Case clamped("top_k where many distances are zero", [] {
  Search search{noise(3, 16, 1), noise(200, 16, 2)};
  search.query_bias.assign(3, 2);
  search.check_top_k({4});
});

inline const Case extremes("top_k at the ends of float32's range", [] {
  for (const auto form : kForms) {
    for (const float scale : {1e-43f, 1e-21f, 1e-9f, 1e13f, 1e17f}) {
      Search search{noise(2, 9, 1), noise(70, 9, 2), form};
      for (float& value : search.queries.values) value *= scale;
      for (float& value : search.rows.values) value *= scale;
      search.query_bias.assign(2, 20 * scale * scale);
      search.check_top_k({2});
    }
  }
  Search search{noise(2, 9, 1), noise(300, 9, 2), Scan::kEuclidean};
  search.rows[1][0] = search.queries[1][0] = 3e38f;  // a row that the centre leaves out
  search.check_top_k({2});
});

// Cauchy-Schwarz is tight when what the coding loses is parallel to the other side. Each value here
// is nearly half a step from its code, in a direction that is the same along the vector, so vectors
// that are almost tied are coded far apart.
inline Matrix off_the_grid(int64_t rows, int64_t dimension, unsigned seed) {
  std::mt19937 random(seed);
  Matrix matrix = noise(rows, dimension, seed);
  for (int64_t row = 0; row < rows; ++row) {
    const float offset = random() % 2 ? 0.49f : 0.51f;
    for (int64_t i = 0; i < dimension; ++i) matrix[row][i] = 100 + (random() % 16 == 0) + offset;
    matrix[row][0] = 127;
  }
  return matrix;
}

inline const Case tight("bounds hold where they are tight", [] {
  Search search{off_the_grid(4, 64, 1), off_the_grid(128, 64, 2)};
  for (int64_t i = 0; i < 64 * 64; ++i) {  // opposite pairs, so that the centre is zero
    search.rows[i / 64 * 2 + 1][i % 64] = -search.rows[i / 64 * 2][i % 64];
  }
  search.query_bias.assign(4, 1e6);
  for (int query = 0; query < 4; ++query) {
    search.check_lower_bounds();
    std::rotate(search.queries[0], search.queries[1], search.queries[3] + 64);
  }
  for (int i = 1; i < 64; ++i) search.queries[0][i] = 100;  // coded with no loss
  search.check_top_k({1, 2, 3, 4});
  search.form = Scan::kEuclidean;
  search.check_top_k({1, 4});
});

inline const Case rounding("bounds hold where rounding outweighs coding", [] {
  Search search{noise(2, 200, 1, 1e5), noise(130, 200, 2, 1e5)};
  search.query_bias.assign(2, 2.1e12f);
  search.check_lower_bounds();
  search.check_top_k({3});
});

inline const Case under_limits("within", [] {
  Search search{noise(40, 21, 1), noise(150, 21, 2)};
  search.row_bias = noise(150, 1, 3).values;
  search.allowed.assign(19, 0xFD);
  search.budget = {.scratch_bytes = 40'000, .spare_candidates = 4};
  std::vector<float> limits = noise(150, 1, 4, 995).values;
  limits[0] = INFINITY, limits[2] = -INFINITY, limits[3] = 0;
  search.check_within(limits);
});

inline const Case updating("a sketch follows added and changed rows", [] {
  const auto gpu = cuda_device(0);
  const auto sketch = gpu->sketch();
  const Matrix all = noise(330, 18, 1, 2);
  Search search{noise(3, 18, 2, 2), {0, 18, {}}};
  const Held queries(*gpu, search.queries);
  for (const int64_t count : {0, 99, 101, 110, 150, 330}) {
    const int64_t before = std::exchange(search.rows.rows, count);
    search.rows.values.insert(search.rows.values.end(), all.values.begin() + before * 18,
                              all.values.begin() + count * 18);
    std::vector<int32_t> changed;
    if (before > 0) {
      changed = {static_cast<int32_t>(count % 97), 98};
      for (int i = 0; i < 18; ++i) search.rows[changed[0]][i] = count * search.queries[0][i];
      std::fill_n(search.rows[98], 18, 0);
    }
    const Held rows(*gpu, search.rows);
    sketch->update(rows.rows, changed);
    if (count == 0) continue;
    search.check_top_k(
        *gpu, {Scan::kProduct, queries.rows, rows.rows, sketch.get(), search.query_bias, {}, {}},
        3);
  }
});

inline const Case threads("threads search at once", [] {
  const Search search{noise(2, 10, 1), noise(130, 10, 2)};
  search.on(*cuda_device(0), [&](const Device& gpu, const Scan& scan) {
    std::exception_ptr errors[3];
    std::vector<std::jthread> team;
    for (int i = 0; i < 3; ++i) {
      team.emplace_back([&, i] {
        try {
          for (const int k : {1 + i, 40, 4}) search.check_top_k(gpu, scan, k);
        } catch (...) {
          errors[i] = std::current_exception();
        }
      });
    }
    team.clear();
    for (const auto& error : errors) {
      if (error) std::rethrow_exception(error);
    }
  });
});

}  // namespace cases
