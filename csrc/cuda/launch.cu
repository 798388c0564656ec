// The grid of each kernel. This is the only file that nvcc compiles.
#include "cuda/jobs.h"
#include "cuda/kernels/bounds.cuh"
#include "cuda/kernels/crop.cuh"
#include "cuda/kernels/exact.cuh"
#include "cuda/kernels/rows.cuh"
#include "cuda/kernels/select.cuh"

namespace reidsdk::cuda {
namespace {

template <class Job>
cudaError_t start(void (*kernel)(Job), cudaStream_t stream, const Job& job, int64_t blocks,
                  int threads = kThreads) {
  if (blocks == 0) return cudaSuccess;
  if (blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
  cudaLaunchConfig_t grid{};
  grid.gridDim = dim3(static_cast<unsigned>(blocks));
  grid.blockDim = dim3(threads);
  grid.stream = stream;
  return cudaLaunchKernelEx(&grid, kernel, job);
}

// Many queries fill the GPU with small blocks, which idle less at their barriers; few need large.
int threads_a_query(int64_t queries, int64_t items) {
  return queries < 512 || items > 8192 ? kThreads : items > 512 ? 128 : 64;
}

template <class Job>
cudaError_t start_bounds(cudaStream_t stream, const Job& job, int64_t panels) {
  const int64_t queries = job.coded.metric.queries.count, strips = divide_up(panels, kWarpPanels);
  const auto with = [&]<class Tiling>(Tiling) {
    return start(bound_rows<Tiling, Job>, stream, job,
                 divide_up(queries, Tiling::kQueries) * divide_up(strips, Tiling::kWarpsAcross));
  };
  return queries <= 32 ? with(Shape<1, 1>{}) : with(Shape<4, 2>{});
}

}  // namespace

cudaError_t launch(cudaStream_t stream, const Load& job) {
  return start(load_rows, stream, job, divide_up(job.count * kLanes, kThreads));
}

cudaError_t launch(cudaStream_t stream, const Combine& job) {
  return start(combine_rows, stream, job, divide_up(job.lists.count * job.to.width / 4, kThreads));
}

cudaError_t launch(cudaStream_t stream, const ScoreAll& job) {
  return start(job.metric.euclidean ? score_all<true> : score_all<false>, stream, job,
               divide_up(job.count, kScoreQueries) * divide_up(job.metric.rows.count, kScoreRows));
}

cudaError_t launch(cudaStream_t stream, const ListProducts& job) {
  return start(score_lists, stream, job, job.lists.count, threads_a_query(job.lists.count, 0));
}

cudaError_t launch(cudaStream_t stream, const CodeRows& job) {
  return start(code_rows, stream, job, divide_up(job.count * kWarp, kThreads));
}

cudaError_t launch(cudaStream_t stream, const CodeQueries& job) {
  return start(code_queries, stream, job,
               round_up(job.metric.queries.count, kQueryPanel) * kWarp / kThreads);
}

cudaError_t launch(cudaStream_t stream, const Sample& job) {
  return start_bounds(stream, job, job.groups);
}

cudaError_t launch(cudaStream_t stream, const Threshold& job) {
  return start(set_thresholds, stream, job, job.queries, threads_a_query(job.queries, job.groups));
}

cudaError_t launch(cudaStream_t stream, const Filter& job) {
  return start_bounds(stream, job, divide_up(job.coded.metric.rows.count, kRowPanel));
}

cudaError_t launch(cudaStream_t stream, const Rescore& job) {
  const int64_t queries = job.metric.queries.count;
  return start(rescore, stream, job, queries, threads_a_query(queries, 16 * job.k));
}

cudaError_t launch(cudaStream_t stream, const ScoreCandidates& job) {
  const int64_t queries = job.metric.queries.count;
  return start(score_candidates, stream, job, queries, threads_a_query(queries, 0));
}

cudaError_t launch(cudaStream_t stream, const Narrow& job) {
  return start(narrow, stream, job, job.queries * job.parts);
}

cudaError_t launch(cudaStream_t stream, const Select& job) {
  return start(select_nearest, stream, job, job.queries, threads_a_query(job.queries, 8 * job.k));
}

cudaError_t launch(cudaStream_t stream, const Crop& job) {
  return start(crop_windows, stream, job,
               divide_up(int64_t{job.count} * job.height * job.width, kThreads));
}

}  // namespace reidsdk::cuda
