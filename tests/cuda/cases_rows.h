// Loading, copying, combining and multiplying rows.
#pragma once

#include <numeric>

#include "cases.h"

namespace cases {

inline Lists random_lists(int64_t count, int64_t rows, unsigned seed) {
  std::mt19937 random(seed);
  Lists lists;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t length = i == 0 ? 0 : i == 1 ? 150 : random() % 9;
    for (int64_t j = 0; j < length; ++j) lists.push(random() % rows, random() % 100 / 37.f - 1);
    lists.close();
  }
  return lists;
}

inline const Case loading("rows load, pad and normalise", [] {
  for (const int64_t dimension : {1, 3, 8, 97, 260}) {
    Matrix matrix = noise(37, dimension, dimension);
    std::fill_n(matrix[5], dimension, 0);
    matrix[6][0] = 3e38f, matrix[7][0] = 1e-42f;
    for (const bool normalise : {false, true}) {
      agree([&](const Device& on) { return Held(on, matrix, normalise).squares; });
      agree([&](const Device& on) { return stored(on, Held(on, matrix, normalise).rows); },
            {.scratch_bytes = 2000});
    }
  }
});

inline const Case in_place("rows load in place, and from GPU memory", [] {
  const Matrix matrix = noise(19, 24, 1);
  const auto gpu = cuda_device(0);
  const Buffer buffer = gpu->allocate(sizeof(float) * 19 * 24);
  const Rows tight{static_cast<float*>(buffer.get()), 19, 24, 24};
  gpu->load(matrix.view(), false, tight);
  expect(same_bits(stored(*gpu, tight), matrix.values));

  const Held target(*gpu, noise(19, 24, 2));
  gpu->load({tight.data, 19, 24, 0}, true, target.rows);
  const auto cpu = cpu_device(1);
  expect(same_bits(stored(*gpu, target.rows), stored(*cpu, Held(*cpu, matrix, true).rows)));
});

inline const Case copying("rows copy between views", [] {
  agree([](const Device& on) {
    const Held from(on, noise(9, 16, 1)), to(on, noise(12, 40, 2));
    on.copy(from.rows, to.rows.slice(2, 9).columns(8, 16));
    std::vector<float> values(12 * 37);
    on.store(to.rows, 37, values.data());
    return values;
  });
});

inline const Case sending("large arrays cross in pieces, on several threads", [] {
  std::vector<float> values(2'500'003), back(values.size());
  std::iota(values.begin(), values.end(), 0);
  cuda::Gpu& gpu = cuda::Gpu::get(0);
  const cuda::Current current(0);
  const auto held = gpu.allocate<float>(values.size());
  gpu.send(values.data(), values.size(), held, 3);
  gpu.receive(held, values.size(), back.data(), 3);
  expect(same_bits(values, back));
});

inline const Case combining("rows combine", [] {
  const std::vector<int32_t> targets{8, 0, 3, 11, 4, 7, 1};
  for (int options = 0; options < 8; ++options) {
    agree([&](const Device& on) {
      const Held from(on, noise(20, 45, 1)), to(on, noise(12, 45, 2));
      Device::Combine how{{}, (options & 1) != 0, (options & 2) != 0};
      if (options & 4) how.targets = targets;
      on.combine(from.rows, random_lists(7, 20, 3), to.rows, how);
      return stored(on, to.rows);
    });
  }
});

inline const Case multiplying("rows multiply, in full and by lists", [] {
  agree([](const Device& on) {
    const Held a(on, noise(35, 77, 1)), b(on, noise(72, 77, 2)), to(on, noise(35, 72, 3));
    on.products(a.rows, b.rows, to.rows);
    return stored(on, to.rows);
  });
  agree([](const Device& on) {
    const Held a(on, noise(6, 141, 1)), b(on, noise(50, 141, 2));
    Lists lists = random_lists(6, 50, 3);
    on.list_products(a.rows, b.rows, lists);
    return lists.values;
  });
});

}  // namespace cases
