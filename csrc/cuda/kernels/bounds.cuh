// Bounds on every distance, from an int8 product on the tensor cores.
//
// With c the sketch's centre, a row is g = c + h and a query q = a c + u, where a is 1 for
// Euclidean distances and otherwise makes u shortest. Each is coded as h' = s_h * codes and
// u' = s_u * codes, and what the coding lost is measured. The integer product is exact, so
//
//   q.g        = q.c + a (c.h) + u.h          |q - g|^2 = |u|^2 + |h|^2 - 2 u.h
//   |u.h - u'.h'| <= |u - u'| |h| + |u'| |h - h'|                    (Cauchy-Schwarz)
//
// Rounding, with e = 2^-24 and W the width. Let P be |q| (|h| + |c|) plus the sizes of the biases
// and limit, or |u|^2 + |h|^2 for Euclidean distances, which are bounded as squares. The exact
// float32 score is within (W/4 + 10) e P of the true one. The terms above add up to 9 P at most,
// and forming, rounding and adding them costs under 80 e P. A pruned square must also be 8 e P
// clear, lest its root round to a tie. The slack, (W/4 + 256) e P + 2^-64, covers all that and
// underflow. A vector so long that a term might overflow has NaN for its error: it is never pruned
// and never sets a threshold.
//
// Codes lie in the order that the instruction wants them, so each lane reads 16 bytes straight into
// its registers, a warp reads 512 in a row, and warps share nothing but the cache.
#pragma once

#include <type_traits>

#include "cuda/kernels/warp.cuh"

namespace reidsdk::cuda {

constexpr double kLongest = 0x1p50;
constexpr int kStepWords = kStep / 4;

__device__ inline float slack_rate(int64_t width) { return (width / 4 + 256) * 0x1p-24f; }

struct Coding {
  float scale;
  double norm, coded_norm, error, along_centre;
};

// The warp codes x - along * centre, and calls put(word number, four codes).
template <class Put>
__device__ Coding code(const float* x, const float* centre, float along, int width, Put put) {
  const int first = threadIdx.x % kWarp * 4, padded = divide_up(width, kStep) * kStep;
  const auto centred = [&](int column) {
    const float4 v = load4(x + column), c = load4(centre + column);
    return float4{fmaf(-along, c.x, v.x), fmaf(-along, c.y, v.y), fmaf(-along, c.z, v.z),
                  fmaf(-along, c.w, v.w)};
  };
  float peak = 0;
  for (int column = first; column < width; column += 4 * kWarp) {
    const float4 v = centred(column);
    peak = fmaxf(peak, fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))));
  }
  peak = across_warp(peak, greater<float>);
  const bool codable = peak > 0x1p-60f && peak < kLongest;
  const float scale = codable ? peak / 127 : 0, inverse = codable ? 127 / peak : 0;

  double squares = 0, coded = 0, lost = 0, along_centre = 0;
  for (int column = first; column < padded; column += 4 * kWarp) {
    std::uint32_t word = 0;
    const auto add = [&](int byte, float value, double centre_value) {
      const int level = codable ? __float2int_rn(value * inverse) : 0;
      const double exact = value, rest = fmaf(-scale, static_cast<float>(level), value);
      word |= static_cast<std::uint32_t>(level & 0xFF) << 8 * byte;
      squares = fma(exact, exact, squares);
      lost = fma(rest, rest, lost);
      along_centre = fma(exact, centre_value, along_centre);
      return level * level;
    };
    if (column < width) {
      const float4 v = centred(column), c = load4(centre + column);
      coded += add(0, v.x, c.x) + add(1, v.y, c.y) + add(2, v.z, c.z) + add(3, v.w, c.w);
    }
    put(column / 4, word);
  }
  return {scale, sqrt(warp_sum(squares)), scale * sqrt(warp_sum(coded)), sqrt(warp_sum(lost)),
          warp_sum(along_centre)};
}

// Where the codes of the panel that holds `row` start, in words.
template <int kPanel>
__device__ int64_t panel_start(int64_t row, int64_t width) {
  return row / kPanel * kPanel * divide_up(width, kStep) * kStepWords;
}

// A warp a row. Rows past the last fill up its panel, so that all that is read was written.
__global__ void __launch_bounds__(kThreads) code_rows(const CodeRows job) {
  const int64_t item = thread_in_grid() / kWarp;
  if (item >= job.count) return;
  const int64_t row = job.chosen ? job.chosen[item] : job.first + item;
  std::uint32_t* codes =
      job.codes + panel_start<kRowPanel>(row, job.rows.width) + row % kRowPanel * kStepWords;
  const float* x = row < job.rows.count ? job.rows.data + row * job.rows.stride : job.centre;
  const Coding coding = code(x, job.centre, 1, job.rows.width, [&](int word, std::uint32_t value) {
    codes[word / kStepWords * kRowPanel * kStepWords + word % kStepWords] = value;
  });
  if (threadIdx.x % kWarp != 0) return;
  job.terms[row] = {coding.scale, coding.norm < kLongest ? static_cast<float>(coding.error) : NAN,
                    static_cast<float>(coding.norm), static_cast<float>(coding.along_centre)};
}

// A warp a query.
__global__ void __launch_bounds__(kThreads) code_queries(const CodeQueries job) {
  const Metric& metric = job.metric;
  const int width = metric.queries.width, lane = threadIdx.x % kWarp;
  const int64_t query = thread_in_grid() / kWarp;
  // For each 16 queries and each half of a step, lane 4i + j finds its `a` of multiply_add.
  std::uint32_t* codes = job.codes + panel_start<kQueryPanel>(query, width) +
                         query % kQueryPanel / 16 * 256 + query % 8 * 16 + query % 16 / 8;
  const auto put = [&](int word, std::uint32_t value) {
    codes[word / kStepWords * kQueryPanel * kStepWords + word % 4 / 2 * 128 +
          word % kStepWords / 4 * 4 + word % 2 * 2] = value;
  };
  if (query >= metric.queries.count) {
    for (int word = lane; word < divide_up(width, kStep) * kStepWords; word += kWarp) put(word, 0);
    return;
  }

  const float* x = metric.queries.data + query * metric.queries.stride;
  double product = 0, squares = 0, centre_squares = 0;
#pragma unroll 4
  for (int column = lane; column < width; column += kWarp) {
    const double value = x[column], centre = job.centre[column];
    product = fma(value, centre, product);
    squares = fma(value, value, squares);
    centre_squares = fma(centre, centre, centre_squares);
  }
  product = warp_sum(product);
  const double length = sqrt(warp_sum(squares)), centre_length = sqrt(warp_sum(centre_squares));
  const float along = metric.euclidean          ? 1
                      : centre_length > 0x1p-30 ? product / (centre_length * centre_length)
                                                : 0;
  const Coding coding = code(x, job.centre, along, width, put);
  if (lane != 0) return;

  const double rate = slack_rate(width), bias = metric.euclidean ? 0 : metric.query_bias[query];
  const float times = metric.euclidean ? 2 : 1;
  const double base = metric.euclidean ? coding.norm * coding.norm : bias - product;
  const double slack =
      rate * (metric.euclidean ? base : fabs(bias) + length * centre_length) + 0x1p-64;
  const double error = times * coding.error + (metric.euclidean ? 0 : rate * length);
  job.terms[query] = {times * coding.scale,
                      length + centre_length < kLongest ? static_cast<float>(error) : NAN,
                      static_cast<float>(times * coding.coded_norm),
                      metric.euclidean ? 0 : along,
                      static_cast<float>(base - slack),
                      static_cast<float>(base + slack)};
  job.thresholds[query] = 0;
  job.counts[query] = 0;
}

// A warp takes 16 * kTiles queries, and a block has kDown warps along the queries.
template <int kTiles, int kDown>
struct Shape {
  static constexpr int kWarpTiles = kTiles, kWarpsDown = kDown;
  static constexpr int kQueries = 16 * kTiles * kDown;
  static constexpr int kWarpsAcross = kThreads / kWarp / kDown;
};

// The warp's integer products. A lane ends with two rows of each panel, for two queries of each
// tile.
template <int kTiles>
__device__ void multiply(const Coded& coded, int64_t first_query,
                         const int32_t (&panels)[kWarpPanels],
                         int (&sums)[kTiles][kWarpPanels][4]) {
  const int width = coded.metric.rows.width, lane = threadIdx.x % kWarp;
  const auto at = [&](const std::uint32_t* words) {
    return reinterpret_cast<const uint4*>(words) + lane;
  };
  const uint4* queries = at(coded.query_codes + panel_start<kQueryPanel>(first_query, width) +
                            first_query % kQueryPanel * kStepWords);
  const uint4* rows[kWarpPanels];
#pragma unroll
  for (int p = 0; p < kWarpPanels; ++p) {
    rows[p] = at(coded.row_codes + panel_start<kRowPanel>(int64_t{panels[p]} * kRowPanel, width));
  }
  // With few queries the scan waits on memory, and has the registers to read further ahead.
  [[maybe_unused]] constexpr int kAhead = kTiles == 1 ? 4 : 1;
  const int steps = divide_up(width, kStep);
#pragma unroll kAhead
  for (int step = 0; step < steps; ++step, queries += kQueryPanel * kStepWords / 4) {
    uint4 b[kWarpPanels];
#pragma unroll
    for (int p = 0; p < kWarpPanels; ++p) b[p] = __ldg(rows[p] + step * kWarp);
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      const uint4 first = __ldg(queries + 2 * t * kWarp);
      const uint4 second = __ldg(queries + (2 * t + 1) * kWarp);
#pragma unroll
      for (int p = 0; p < kWarpPanels; ++p) multiply_add(sums[t][p], first, b[p].x, b[p].y);
#pragma unroll
      for (int p = 0; p < kWarpPanels; ++p) multiply_add(sums[t][p], second, b[p].z, b[p].w);
    }
  }
}

// The rows that a lane ends with: its i-th is row 2 (lane % 4) + i % 2 of the warp's panel i / 2.
constexpr int kOwnRows = 2 * kWarpPanels;

struct OwnRows {
  RowTerms terms[kOwnRows];
  float base[kOwnRows];  // with the row's share of the slack
  unsigned usable;       // a bit a row

  // Each lane prepares one of the warp's rows, then takes its own from the others.
  __device__ OwnRows(const Coded& coded, int64_t row, const float* limits, float side) : usable(0) {
    const Metric& metric = coded.metric;
    const bool real = row < metric.rows.count;
    const RowTerms mine = real ? coded.row_terms[row] : RowTerms{};
    const float limit = real && limits ? limits[row] : 0.0f;
    const float bias = metric.euclidean          ? mine.norm * mine.norm
                       : real && metric.row_bias ? metric.row_bias[row]
                                                 : 0.0f;
    const float slack = slack_rate(metric.rows.width) * (fabsf(bias) + fabsf(limit));
    const bool wanted = real && is_allowed(metric, row) && (!limits || limit > 0);
    const float my_base = wanted ? (bias - limit) + side * slack : INFINITY;
    const unsigned all_wanted = __ballot_sync(kWholeWarp, wanted);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int from = i / 2 * kRowPanel + threadIdx.x % 4 * 2 + i % 2;
      const auto take = [&](float value) { return __shfl_sync(kWholeWarp, value, from); };
      terms[i] = {take(mine.scale), take(side * mine.error), take(side * mine.norm),
                  take(mine.along)};
      base[i] = take(my_base);
      usable |= (all_wanted >> from & 1) << i;
    }
  }

  __device__ float bound(int i, const QueryTerms& query, float query_base, int product) const {
    float value = fmaf(-query.along, terms[i].along, query_base + base[i]);
    value = fmaf(query.error, terms[i].norm, fmaf(query.norm, terms[i].error, value));
    return fmaf(-query.scale, terms[i].scale * static_cast<float>(product), value);
  }
};

// Sample and Filter. Blocks that follow one another share rows, so these are read from memory once.
template <class Tiling, class Job>
__global__ void __launch_bounds__(kThreads, 2) bound_rows(const Job job) {
  constexpr bool kSampling = std::is_same_v<Job, Sample>;
  constexpr int kTiles = Tiling::kWarpTiles;
  const Coded& coded = job.coded;
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  const int queries = coded.metric.queries.count;
  const unsigned blocks_down = divide_up(queries, Tiling::kQueries);
  const int first_query =
      blockIdx.x % blocks_down * Tiling::kQueries + warp % Tiling::kWarpsDown * 16 * kTiles;
  const int strip = blockIdx.x / blocks_down * Tiling::kWarpsAcross + warp / Tiling::kWarpsDown;
  const int all_panels = divide_up(coded.metric.rows.count, kRowPanel);
  if (first_query >= queries) return;

  int32_t panels[kWarpPanels];
  int64_t my_panel;
  if constexpr (kSampling) {
    // A group's panels lie far apart, since rows that are added together tend to be alike.
    const int strips = job.groups / kWarpPanels;
    if (strip >= strips) return;
    my_panel = (int64_t{lane / kRowPanel} * strips + strip) * all_panels / job.groups;
  } else {
    if (strip * kWarpPanels >= all_panels) return;
    my_panel = strip * kWarpPanels + lane / kRowPanel;
  }
#pragma unroll
  for (int p = 0; p < kWarpPanels; ++p) {
    panels[p] = lesser(__shfl_sync(kWholeWarp, static_cast<int32_t>(my_panel), p * kRowPanel),
                       all_panels - 1);
  }
  int sums[kTiles][kWarpPanels][4] = {};
  multiply(coded, first_query, panels, sums);

  const int64_t my_row = my_panel * kRowPanel + lane % kRowPanel;
  const auto query_of = [&](int j) { return first_query + j * 8 + lane / 4; };
  const auto sum_of = [&](int j, int i) -> int& { return sums[j / 2][i / 2][j % 2 * 2 + i % 2]; };
  if constexpr (kSampling) {
    const OwnRows rows(coded, my_row, nullptr, 1);
#pragma unroll
    for (int j = 0; j < 2 * kTiles; ++j) {
      const QueryTerms query = coded.query_terms[lesser(query_of(j), queries - 1)];
      float least = INFINITY;
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        least = fminf(least, rows.bound(i, query, query.upper, sum_of(j, i)));
      }
      if (query_of(j) >= queries) continue;
      job.minima[query_of(j) * job.groups + strip * kWarpPanels + lane % 4] = at_least_zero(least);
    }
  } else {
    const OwnRows rows(coded, my_row, job.limits, -1);
    unsigned hits[2 * kTiles];
#pragma unroll
    for (int j = 0; j < 2 * kTiles; ++j) {
      const int nearest_real = lesser(query_of(j), queries - 1);
      const QueryTerms query = coded.query_terms[nearest_real];
      const float threshold = __ldg(job.thresholds + nearest_real);
      hits[j] = 0;
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        const float lower = rows.bound(i, query, query.lower, sum_of(j, i));
        sum_of(j, i) = __float_as_int(lower);
        if (!(lower > threshold)) hits[j] |= 1u << i;
      }
      hits[j] &= query_of(j) < queries ? rows.usable : 0;
    }
    // Every place is asked for before any is used, so the lane waits for its atomics once.
    int places[2 * kTiles];
#pragma unroll
    for (int j = 0; j < 2 * kTiles; ++j) {
      places[j] = hits[j] ? atomicAdd(job.found.counts + query_of(j), __popc(hits[j])) : 0;
    }
#pragma unroll
    for (int j = 0; j < 2 * kTiles; ++j) {
      if (!hits[j] || places[j] + __popc(hits[j]) > job.found.room) continue;
      Key* to = job.found.keys + query_of(j) * job.found.stride + places[j];
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        if (!(hits[j] >> i & 1)) continue;
        const int row = (strip * kWarpPanels + i / 2) * kRowPanel + lane % 4 * 2 + i % 2;
        *to++ = make_key(at_least_zero(__int_as_float(sum_of(j, i))), row);
      }
    }
  }
}

}  // namespace reidsdk::cuda
