// Times through C++ what ranking_live.py's `features` times through Python, on generated people.
//   c++ -std=c++20 -O2 -Icsrc/include benchmarks/ranking_host.cpp build/cpp/libreidsdk.a -pthread
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>

#include "reidsdk/index.h"

using namespace reidsdk;

template <class Call>
void show(const char* name, int repeats, Call call) {
  std::vector<double> times;
  for (int i = 0; i < repeats; ++i) {
    const auto start = std::chrono::steady_clock::now();
    call(i);
    times.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  std::printf(" %s %.3f,", name, 1e3 * times[repeats / 2]);
}

int main() {
  constexpr int64_t kWidth = 256, kQueries = 500, kPictures = 20;
  constexpr int kRepeats = 31;
  for (const int64_t rows : {1000, 1'000'000}) {
    std::mt19937 random;
    std::normal_distribution<float> normal;
    std::vector<float> noise(1 << 24), values((rows + kQueries) * kWidth);
    std::ranges::generate(noise, [&] { return normal(random); });
    std::vector<int32_t> people(rows + kQueries);
    const auto flags = std::make_unique<bool[]>(people.size());
    for (int64_t row = 0; row < rows + kQueries; ++row) {
      people[row] = static_cast<int32_t>(random() % (rows / kPictures));
      const float *centre = &noise[people[row] * kWidth],
                  *own = &noise[random() % (noise.size() - kWidth)];
      for (int64_t i = 0; i < kWidth; ++i) values[row * kWidth + i] = centre[i] + 0.7f * own[i];
      if (row < rows) flags[row] = random() % 6 == 0;
    }
    const auto query = [&](int i) { return Vectors{&values[(rows + i) * kWidth], 1, kWidth}; };
    const std::span<const bool> allow(flags.get(), rows);
    Index index(kWidth);
    std::printf("%ld rows, ms:", static_cast<long>(rows));
    show("build", 1, [&](int) { index.add({values.data(), rows, kWidth}); });
    show("500 queries", 1, [&](int) { index.search({query(0).data, kQueries, kWidth}, 10); });
    show("one query", kRepeats, [&](int i) { index.search(query(i), 10); });
    show("filtered", kRepeats, [&](int i) { index.search(query(i), 10, {}, allow); });
    show("grouped", kRepeats,
         [&](int i) { index.search(query(i), 10, {}, {}, {.groups = people}); });
    show("threshold", kRepeats,
         [&](int i) { index.search(query(i), 10, {}, {}, {.threshold = 0.6}); });
    show("auto", kRepeats, [&](int i) { index.search(query(i), 10, Auto{}); });
    show("add one", kRepeats, [&](int i) { index.add(query(i)); });
    show("remove one", kRepeats, [&](int64_t i) { index.remove({&i, 1}); });
    std::puts("");
  }
}
