// What only the emulation can show: which kernels ran, two GPUs, and memory running out.
#pragma once

#include "cases_scan.h"
#include "reidsdk/errors.h"

namespace cases {

inline const Case pruning("the bound prunes rows that share a large mean, and not duplicates", [] {
  const auto scored_in_full = [](const Search& search) {
    const int64_t before = emulation::blocks_launched(typeid(cuda::ScoreAll));
    search.check_top_k({2});
    return emulation::blocks_launched(typeid(cuda::ScoreAll)) > before;
  };
  for (const auto form : kForms) {
    Search search{noise(3, 32, 1, 20), noise(400, 32, 2, 20), form};
    search.query_bias.assign(3, 20'000);
    search.budget.spare_candidates = 0;
    expect(!scored_in_full(search));
    std::ranges::fill(search.rows.values, 1);
    expect(scored_in_full(search));
  }
});

inline const Case stopping("a search that is stopped leaves no work on memory that it let go", [] {
  Search search{noise(4, 8, 1), noise(100, 8, 2)};
  search.budget.scratch_bytes = 1;
  search.on(*cuda_device(0), [&](const Device&, const Scan& scan) {
    cuda::Gpu& gpu = cuda::Gpu::get(0);
    const auto stop = [](auto...) { throw InputError("stop"); };
    expect(throws<InputError>([&] { cuda::Scanner(gpu, search.budget, scan).top_k(2, stop); }));
    const cuda::Current current(0);
    const cuda::Pinned reused[] = {{gpu, 16}, {gpu, 16}};
    for (const auto& block : reused) *block.as<int32_t>() = -7;
    gpu.wait();
    for (const auto& block : reused) expect(*block.as<int32_t>() == -7);
  });
});

inline const Case leaving_alone("the thread's GPU is left as it was", [] {
  const auto search_the_second = [] {
    const Search search{noise(1, 8, 1), noise(40, 8, 2)};
    search.on(*cuda_device(1),
              [&](const Device& gpu, const Scan& scan) { search.check_top_k(gpu, scan, 1); });
    cuda::Gpu::get(1).pool.trim(0);
    return emulation::current_gpu();
  };
  expect(search_the_second() == -1);
  const cuda::Current hosts_choice(0);
  expect(search_the_second() == 0);
  expect(throws<DeviceError>([] { cuda_device(2); }));
  expect(throws<DeviceError>([] { cuda_device(-1); }));
});

inline const Case running_out("memory is reused, runs out cleanly and is all given back", [] {
  const auto gpu = cuda_device(0);
  const auto trim = [] {
    for (cuda::Pool* pool : {&cuda::Gpu::get(0).pool, &cuda::Gpu::get(0).pinned}) pool->trim(0);
  };
  trim();
  const std::size_t at_first = emulation::bytes_held();
  const Search search{noise(2, 8, 1), noise(100, 8, 2)};
  search.on(*gpu, [&](const Device&, const Scan& scan) {
    trim();
    const std::size_t resident = emulation::bytes_held();
    int refusals = 0;
    for (std::size_t spare = 0;; spare += 500, ++refusals) {
      emulation::limit_memory(resident + spare);
      if (!throws<ResourceError>([&] { search.check_top_k(*gpu, scan, 2); })) break;
    }
    emulation::limit_memory(SIZE_MAX);
    expect(refusals > 3);
    search.check_top_k(*gpu, scan, 2);
    const std::size_t warm = emulation::bytes_held();
    search.check_top_k(*gpu, scan, 2);
    expect(emulation::bytes_held() == warm);
  });
  cuda::Gpu::get(0).pinned.trim(0);
  emulation::limit_memory(at_first + 1'000'000);
  expect(gpu->allocate(1'000'000) != nullptr);  // only once the idle blocks have been given back
  emulation::limit_memory(SIZE_MAX);
  trim();
  expect(emulation::bytes_held() == at_first);
});

}  // namespace cases
