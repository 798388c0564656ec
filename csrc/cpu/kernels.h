// The CPU's inner loops. kernels_source.h holds their one source; each kernels_<level>.cpp compiles
// it over that instruction set's primitives.
#pragma once

// What kernels_source.h needs is included here, before any instruction set is switched on.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>

#include "core/device.h"

namespace reidsdk::cpu {

// A sketch is a run of panels. A panel is a PanelHeader, then for each group of kGroup columns the
// codes of its kPanel rows, kGroup bytes a row, each stored as code + 128. At 4 or 2 bits a
// value, two or four groups share those bytes, the first in the low bits, as places in a Ladder.
constexpr int64_t kPanel = 16;
constexpr int64_t kGroup = 4;
constexpr int64_t kLine =
    kGroup * kPanel;                     // the bytes of one group of a panel, and of a cache line
constexpr int64_t kBlock = 16 * kPanel;  // the rows of a BlockJob

// In the notation of sketch.h.
struct PanelHeader {
  float scale[kPanel];  // t
  float error[kPanel];  // F
  float norm[kPanel];   // |g'|
  float along[kPanel];  // c . g'
};

struct RowHeader {
  float scale, error, norm, along;
};

constexpr int64_t panel_bytes(int64_t width, int bits = 8) {
  return sizeof(PanelHeader) + kPanel * width * bits / 8;
}

// Code products are summed in 16 bits, which doubles AVX2's rate. Within a chunk of kChunk columns
// there are two such sums: one over the first two columns of each group and one over the last two.
// They may wrap on the way, since only the final value has to fit, and by Cauchy-Schwarz it does
// if the codes under each sum have norms of at most 160 and 204. Rounding 64 values adds at most 4
// to a norm. AVX2's pairwise product saturates, but not at 2 * 255 * 64.
constexpr int64_t kChunk = 128;
struct CodeLimits {
  float value;
  float norm;
};
constexpr CodeLimits kQueryLimits{64, 155.9f};
constexpr CodeLimits kRowLimits{127, 199.9f};

// The codes that 4 and 2 bits stand for. They are the Lloyd-Max levels of a normal distribution
// whose deviation is `spread`, rounded. None is over 25, so 64 have a norm of at most 200.
template <int kBits>
struct Ladder;
template <>
struct Ladder<4> {
  static constexpr float spread = 9.15f;
  static constexpr int codes[] = {-25, -19, -15, -12, -9, -6, -4, -1, 1, 4, 6, 9, 12, 15, 19, 25};
};
template <>
struct Ladder<2> {
  static constexpr float spread = 13.25f;
  static constexpr int codes[] = {-20, -6, 6, 20};
};

struct Centred {
  float square, along;  // its dot with itself, and with the centre
};

struct Quantised {
  float scale, error, square;  // error = |x - scale * codes|, square = x . x
};

// Added to a measured norm, this covers squares that underflow.
constexpr float kNormFloor = 1e-16f;
// A smaller scale's square would underflow.
constexpr float kLeastScale = 1e-19f;

// What a row's stored offset of 128 adds to one query's sums in one chunk, negated.
struct ChunkOffset {
  std::int16_t halves[2];
  int32_t whole;
};

// With the row's own values from its header and its bias b, a query's distance to it is within
//     margin + slack * |b| + error * row.norm + norm * row.error
// of  constant + b - along * row.along - scale * row.scale * (codes . row.codes).
struct QueryTerms {
  float constant, along, scale, error, norm, margin;
  float floor;  // constant - margin
};

// Rows that may be among a query's results, with the bounds of their distances.
struct Candidates {
  float* lower;
  float* upper;
  int32_t* rows;
  int64_t count;
  float admit;  // a row whose lower bound is above this is of no interest
};

// One tile of queries against a run of panels.
struct BoundJob {
  int queries;
  // For each chunk: a ChunkOffset a query, then for each group kGroup codes a query.
  const std::int8_t* codes;
  const QueryTerms* terms;
  Candidates* candidates;  // one a query, with room for every row of the run

  const std::uint8_t* panels;
  int64_t panel_count;
  int64_t width;
  int64_t first_row;
  const float* bias;             // kPanel a panel, or null for the rows' norm^2
  const std::uint16_t* allowed;  // one a panel
  const float* limits;           // kPanel a panel: a row is also admitted up to its own limit
  float slack;
  // Meanwhile this many cache lines for each panel are fetched, from the address `ahead` on.
  std::uintptr_t ahead;
  int64_t ahead_lines;
};

// One query against a block of rows, at any level of the sketch.
struct BlockJob {
  int bits;
  const std::int8_t* codes;  // as in a BoundJob of one query, like all up to `slack`
  const QueryTerms& terms;
  const std::uint8_t* panels;
  int64_t width;
  const float* bias;
  const std::uint16_t* allowed;
  float slack;

  float* lower;  // each row's lower bound, from 0, and infinite if it is not allowed
  float* least;  // for each place in a panel, the least of those over the panels
};

// A row's radius is its distance to the row that is this many places from it.
constexpr int kRadiusRank = 16;

// Rough costs of one column of one pair, from which to judge how many threads are worth starting.
constexpr double kDenseNanoseconds = 0.02, kBoundNanoseconds = 0.007;

struct Kernels {
  int tile;  // the most queries in a BoundJob

  // Device::load for one row; `from` may be `to`.
  double (*load)(const float* from, int64_t dimension, bool normalise, float* to, int64_t width);
  // x = fma(weights[i], from[rows[i]], x) for each i in turn.
  void (*accumulate)(Rows from, const int32_t* rows, const float* weights, int64_t count, float* x);
  // to[i * stride + j] is dot(a[i], b[j]) or squares(a[i], b[j]).
  void (*dense)(Scan::Form form, Rows a, Rows b, float* to, int64_t stride);
  // to[j] is the same for `query` and b[rows[j]].
  void (*gather)(Scan::Form form, const float* query, Rows b, const int32_t* rows, int64_t count,
                 float* to);
  // Writes x - multiple * centre to `to`.
  Centred (*subtract)(const float* x, const float* centre, float multiple, int64_t width,
                      float* to);
  // Writes codes such that scale * codes is near x.
  Quantised (*quantise)(const float* x, int64_t width, CodeLimits limits, std::int8_t* codes);
  // The same in 4 or 2 bits, as places in a Ladder. `square` is x . x.
  Quantised (*quantise_narrow)(const float* x, int64_t width, float square, int bits,
                               std::uint8_t* places);
  // Appends each allowed row that its bound does not rule out to that query's candidates.
  void (*bound)(const BoundJob& job);
  void (*bound_block)(const BlockJob& job);
  // A value that at least k of the `count` values do not exceed, and few more than k.
  float (*cut)(const float* values, int64_t count, int64_t k);
  // Writes the places of the values that do not exceed `limit`, and returns how many.
  int64_t (*places_up_to)(const float* values, int64_t count, float limit, int32_t* places);
  // For each column of a square of distances whose diagonal is infinite, the least and the radius.
  // In a small square the radius is the last, or 0. Columns are taken in whole panels.
  void (*radii)(const float* square, int64_t count, int64_t stride, float* least, float* radius);
};

extern const Kernels kPlainKernels, kNeonKernels, kAvx2Kernels, kAvx512Kernels;
// Those of simd_level().
const Kernels& chosen_kernels();

}  // namespace reidsdk::cpu
