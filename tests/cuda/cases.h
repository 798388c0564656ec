// What the comparisons with the CPU share: checks, data, and rows held on both devices.
#pragma once

#include <algorithm>
#include <cstring>
#include <random>
#include <source_location>
#include <stdexcept>
#include <string>

#include "core/device.h"
#include "cuda/scan.h"

namespace cases {

using namespace reidsdk;

inline void expect(bool holds, std::source_location at = std::source_location::current()) {
  if (!holds) throw std::logic_error(at.file_name() + (":" + std::to_string(at.line())));
}

template <class T>
bool same_bits(const std::vector<T>& a, const std::vector<T>& b) {
  return a.size() == b.size() &&
         (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0);
}

template <class Error, class Action>
bool throws(Action action) {
  try {
    action();
  } catch (const Error&) {
    return true;
  }
  return false;
}

struct Matrix {
  int64_t rows, dimension;
  std::vector<float> values;

  float* operator[](int64_t row) { return &values[row * dimension]; }
  Vectors view() const { return {values.data(), rows, dimension}; }
};

// Normal values about `mean`.
inline Matrix noise(int64_t rows, int64_t dimension, unsigned seed, float mean = 0) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(mean);
  Matrix matrix{rows, dimension, std::vector<float>(rows * dimension)};
  for (float& value : matrix.values) value = normal(random);
  return matrix;
}

// A matrix on a device, inside wider rows so that strides are tested too.
struct Held {
  Held(const Device& device, const Matrix& matrix, bool normalise = false) {
    const int64_t width = round_up(matrix.dimension, kLanes), stride = width + kLanes;
    buffer = device.allocate(matrix.rows * stride * sizeof(float));
    rows = {static_cast<float*>(buffer.get()), matrix.rows, width, stride};
    squares = device.load(matrix.view(), normalise, rows);
  }

  Buffer buffer;
  Rows rows;
  std::vector<double> squares;
};

inline std::vector<float> stored(const Device& device, Rows rows) {
  std::vector<float> values(rows.count * rows.width);
  device.store(rows, rows.width, values.data());
  return values;
}

// Requires `work` to give the same bits on the CPU and on a GPU.
template <class Work>
void agree(Work work, cuda::Budget budget = {},
           std::source_location at = std::source_location::current()) {
  expect(same_bits(work(*cuda::make_device(0, budget)), work(*cpu_device(1))), at);
}

// Each of these adds itself to the list that main() runs.
struct Case {
  Case(const char* name, void (*run)()) { all().push_back({name, run}); }
  static std::vector<std::pair<const char*, void (*)()>>& all() {
    static std::vector<std::pair<const char*, void (*)()>> cases;
    return cases;
  }
};

}  // namespace cases
