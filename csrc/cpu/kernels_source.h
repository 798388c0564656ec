// The one source of the kernels that kernels.h describes. It is included inside an unnamed
// namespace, after an instruction set has defined:
//
//   F8            8 floats: load, store, splat, add, sub, mul, fma, min, max, sum4, at_most, only
//   Wide          kWide floats, with the same arithmetic: load_wide, splat_wide. It also serves as
//                 one or two F8s: load_repeated fills them alike, load_each fills them from rows
//                 0 and 4, and sum_each is sum4 for each
//   kDenseRows    how many rows of four Wides fit in registers
//   Codes         one group of one panel: load_codes, and for narrow codes nibbles, look_up
//   Partial       a query's sums over a chunk for kPanel rows: start, multiply_add, widen
//   kTile         how many Partials fit in registers

// The compiler has to unroll the loops over a tile before it can keep the tile in registers.
#if defined(__GNUC__)
#define REIDSDK_UNROLL _Pragma("GCC unroll 16")
#define REIDSDK_PREFETCH(address) __builtin_prefetch(address)
#define REIDSDK_PREFETCH_FAR(address) __builtin_prefetch(address, 0, 2)  // into the second cache
#else
#define REIDSDK_UNROLL
#define REIDSDK_PREFETCH(address)
#define REIDSDK_PREFETCH_FAR(address)
#endif

constexpr int kPanelWides = kPanel / kWide;
constexpr int kDenseColumns = 4 * kWide / kLanes;

template <class Floats>
inline Floats magnitude(Floats x) {
  return max(x, sub(Floats{}, x));
}

inline float sum(F8 x) {
  float sums[4];
  sum4(x, x, x, x, sums);
  return sums[0];
}

double load_row(const float* from, int64_t dimension, bool normalise, float* to, int64_t width) {
  if (from != to) std::memcpy(to, from, static_cast<std::size_t>(dimension) * sizeof(float));
  for (int64_t i = dimension; i < width; ++i) to[i] = 0;
  double lane[kLanes] = {};
  for (int64_t i = 0; i < width; i += kLanes) {
    for (int l = 0; l < kLanes; ++l) lane[l] += static_cast<double>(to[i + l]) * to[i + l];
  }
  const double total =
      ((lane[0] + lane[4]) + (lane[2] + lane[6])) + ((lane[1] + lane[5]) + (lane[3] + lane[7]));
  if (normalise && total > 0) {
    const double scale = 1 / std::sqrt(total);
    for (int64_t i = 0; i < width; ++i) to[i] = static_cast<float>(to[i] * scale);
  }
  return total;
}

void accumulate(Rows from, const int32_t* rows, const float* weights, int64_t count, float* x) {
  int64_t j = 0;
  for (; j + 4 <= count; j += 4) {
    const float* source[4];
    F8 weight[4];
    for (int n = 0; n < 4; ++n) {
      source[n] = from.data + rows[j + n] * from.stride;
      weight[n] = splat(weights[j + n]);
    }
    for (int64_t i = 0; i < from.width; i += kLanes) {
      F8 value = load(x + i);
      for (int n = 0; n < 4; ++n) value = fma(weight[n], load(source[n] + i), value);
      store(x + i, value);
    }
  }
  for (; j < count; ++j) {
    const float* source = from.data + rows[j] * from.stride;
    const F8 weight = splat(weights[j]);
    for (int64_t i = 0; i < from.width; i += kLanes) {
      store(x + i, fma(weight, load(source + i), load(x + i)));
    }
  }
}

template <Scan::Form form, class Floats>
inline Floats step(Floats a, Floats b, Floats lanes) {
  if constexpr (form == Scan::kProduct) return fma(a, b, lanes);
  const Floats difference = sub(a, b);
  return fma(difference, difference, lanes);
}

// N rows of a by kDenseColumns rows b, over columns [begin, end). The lanes wait in `carried`
// between the column blocks of a wide row; after the last block, `valid` totals of each row of a go
// to `to`. Meanwhile as many columns from `ahead` on are fetched into the cache.
template <Scan::Form form, int N>
inline void dense_tile(Rows a, const float* const* b, const float* ahead, int64_t begin,
                       int64_t end, Wide* carried, int64_t at, float* to, int64_t stride,
                       int64_t valid) {
  Wide lanes[N][4];
  REIDSDK_UNROLL for (int i = 0; i < N; ++i) {
    REIDSDK_UNROLL for (int j = 0; j < 4; ++j) lanes[i][j] =
        begin ? carried[at + i * 4 + j] : splat_wide(0);
  }
  int64_t column = begin;
  do {
    REIDSDK_PREFETCH(ahead + column);
    Wide left[N];
    REIDSDK_UNROLL for (int i = 0; i < N; ++i) left[i] =
        load_repeated(a.data + i * a.stride + column);
    REIDSDK_UNROLL for (int j = 0; j < 4; ++j) {
      const Wide right = load_each(b + j, column);
      REIDSDK_UNROLL for (int i = 0; i < N; ++i) {
        lanes[i][j] = step<form>(left[i], right, lanes[i][j]);
      }
    }
  } while ((column += kLanes) < end);
  REIDSDK_UNROLL for (int i = 0; i < N; ++i) {
    if (end < a.width) {
      REIDSDK_UNROLL for (int j = 0; j < 4; ++j) carried[at + i * 4 + j] = lanes[i][j];
    } else if (valid >= kDenseColumns) {
      sum_each(lanes[i], to + i * stride);
    } else {
      float sums[kWide];
      sum_each(lanes[i], sums);
      for (int64_t j = 0; j < valid; ++j) to[i * stride + j] = sums[j];
    }
  }
}

// A few rows of b stay in the first cache while a block of a passes by from the second.
template <Scan::Form form>
void dense_blocks(Rows a, Rows b, float* to, int64_t stride) {
  constexpr int N = form == Scan::kProduct ? kDenseRows : kDenseRows * 2 / 3;
  constexpr int64_t kBlockA = 48, kBlockB = 64;
  // Wider rows would overflow the first cache, so they are taken half of this at a time.
  constexpr int64_t kWholeWidth = 1024;
  const int64_t columns = a.width <= kWholeWidth ? a.width : kWholeWidth / 2;
  struct Carried {
    Wide lanes[kBlockB / kDenseColumns][kBlockA * 4];
  };
  const std::unique_ptr<Carried> carried(a.width > columns ? new Carried : nullptr);
  for (int64_t b0 = 0; b0 < b.count; b0 += kBlockB) {
    for (int64_t a0 = 0; a0 < a.count; a0 += kBlockA) {
      const int64_t a1 = std::min(a0 + kBlockA, a.count), b1 = std::min(b0 + kBlockB, b.count);
      for (int64_t begin = 0; begin < a.width; begin += columns) {
        const int64_t end = std::min(begin + columns, a.width);
        for (int64_t j = b0; j < b1; j += kDenseColumns) {
          const float* few[kDenseColumns];
          for (int n = 0; n < kDenseColumns; ++n)
            few[n] = b.data + std::min(j + n, b1 - 1) * b.stride;
          Wide* lanes = carried ? carried->lanes[(j - b0) / kDenseColumns] : nullptr;
          int64_t i = a0;
          for (unsigned turn = 0; i + N <= a1; i += N, ++turn) {
            const int64_t next = std::min(j + kDenseColumns + turn % kDenseColumns, b.count - 1);
            dense_tile<form, N>(a.slice(i, N), few, b.data + next * b.stride, begin, end, lanes,
                                (i - a0) * 4, to + i * stride + j, stride, b1 - j);
          }
          for (; i < a1; ++i) {
            dense_tile<form, 1>(a.slice(i, 1), few, few[0], begin, end, lanes, (i - a0) * 4,
                                to + i * stride + j, stride, b1 - j);
          }
        }
      }
    }
  }
}

void dense(Scan::Form form, Rows a, Rows b, float* to, int64_t stride) {
  if (form == Scan::kProduct) return dense_blocks<Scan::kProduct>(a, b, to, stride);
  dense_blocks<Scan::kEuclidean>(a, b, to, stride);
}

template <Scan::Form form>
void gather_rows(const float* query, Rows b, const int32_t* rows, int64_t count, float* to) {
  for (int64_t j = 0; j < count; j += 4) {
    const float *now[4], *next[4];
    F8 lanes[4];
    for (int n = 0; n < 4; ++n) {
      now[n] = b.data + rows[std::min(j + n, count - 1)] * b.stride;
      next[n] = b.data + rows[std::min(j + n + 4, count - 1)] * b.stride;
      lanes[n] = splat(0);
    }
    for (int64_t column = 0; column < b.width; column += kLanes) {
      const F8 left = load(query + column);
      REIDSDK_UNROLL for (int n = 0; n < 4; ++n) {
        if (column % 16 == 0) REIDSDK_PREFETCH(next[n] + column);
        lanes[n] = step<form>(left, load(now[n] + column), lanes[n]);
      }
    }
    float sums[4];
    sum4(lanes[0], lanes[1], lanes[2], lanes[3], sums);
    for (int64_t n = 0; n < std::min<int64_t>(4, count - j); ++n) to[j + n] = sums[n];
  }
}

void gather(Scan::Form form, const float* query, Rows b, const int32_t* rows, int64_t count,
            float* to) {
  if (form == Scan::kProduct) return gather_rows<Scan::kProduct>(query, b, rows, count, to);
  gather_rows<Scan::kEuclidean>(query, b, rows, count, to);
}

Centred subtract(const float* x, const float* centre, float multiple, int64_t width, float* to) {
  F8 squares = splat(0), along = splat(0);
  for (int64_t i = 0; i < width; i += kLanes) {
    const F8 middle = load(centre + i), value = fma(splat(-multiple), middle, load(x + i));
    store(to + i, value);
    squares = fma(value, value, squares);
    along = fma(value, middle, along);
  }
  return {sum(squares), sum(along)};
}

Quantised quantise(const float* x, int64_t width, CodeLimits limits, std::int8_t* codes) {
  F8 peaks = splat(0);
  float lane[kLanes], total = 0, fullest = 0;
  for (int64_t begin = 0; begin < width; begin += kChunk) {
    F8 squares = splat(0);
    for (int64_t i = begin; i < std::min(begin + kChunk, width); i += kLanes) {
      const F8 value = load(x + i);
      squares = fma(value, value, squares);
      peaks = max(peaks, magnitude(value));
    }
    store(lane, squares);
    const float first = lane[0] + lane[1] + lane[4] + lane[5];
    const float second = lane[2] + lane[3] + lane[6] + lane[7];
    fullest = std::max({fullest, first, second});
    total += first + second;
  }
  store(lane, peaks);
  const float peak = *std::max_element(lane, lane + kLanes);
  const float scale =
      std::max({peak / limits.value, std::sqrt(fullest) / limits.norm, kLeastScale});

  // Adding this leaves the nearest integer in a float's low bits.
  const F8 rounder = splat(12582912.f), inverse = splat(1 / scale);
  F8 errors = splat(0);
  for (int64_t begin = 0; begin < width; begin += kChunk) {
    const int64_t count = std::min(kChunk, width - begin);
    float rounded[kChunk];
    for (int64_t i = 0; i < count; i += kLanes) {
      const F8 value = load(x + begin + i), shifted = fma(value, inverse, rounder);
      const F8 error = fma(sub(rounder, shifted), splat(scale), value);
      errors = fma(error, error, errors);
      store(rounded + i, shifted);
    }
    for (int64_t i = 0; i < count; ++i) {
      codes[begin + i] = static_cast<std::int8_t>(std::bit_cast<int32_t>(rounded[i]));
    }
  }
  return {scale, std::sqrt(sum(errors)) + kNormFloor, total};
}

#include "cpu/kernels_bound.h"
#include "cpu/kernels_narrow.h"

// Bisects on the value. Counting has no branch to mispredict, unlike a partition. The values are
// not negative, so their bits order as they do.
float cut(const float* values, int64_t count, int64_t k) {
  const int64_t whole = count / kWide * kWide;
  float lane[kWide];
  for (int l = 0; l < kWide; ++l) lane[l] = values[whole + l < count ? whole + l : 0];
  const Wide tail = load_wide(lane);
  const unsigned tail_bits = (1u << (count - whole)) - 1;
  Wide least = tail, most = tail;
  for (int64_t i = 0; i < whole; i += kWide) {
    least = min(least, load_wide(values + i));
    most = max(most, load_wide(values + i));
  }
  int32_t low = std::numeric_limits<int32_t>::max(), high = 0;
  store(lane, least);
  for (float value : lane) low = std::min(low, std::bit_cast<int32_t>(value));
  store(lane, most);
  for (float value : lane) high = std::max(high, std::bit_cast<int32_t>(value));

  constexpr int64_t kExcess = 16;  // one value in this many may be kept needlessly
  for (int64_t kept = count; low < high && kept > k + k / kExcess;) {
    const int32_t middle = low + (high - low) / 2;
    const Wide limit = splat_wide(std::bit_cast<float>(middle));
    int64_t under = std::popcount(at_most(tail, limit) & tail_bits);
    for (int64_t i = 0; i < whole; i += kWide) {
      under += std::popcount(at_most(load_wide(values + i), limit));
    }
    const bool enough = under >= k;
    high = enough ? middle : high;
    kept = enough ? under : kept;
    low = enough ? low : middle + 1;
  }
  return std::bit_cast<float>(high);
}

int64_t places_up_to(const float* values, int64_t count, float limit, int32_t* places) {
  int64_t found = 0, i = 0;
  for (; i + kWide <= count; i += kWide) {
    for (unsigned bits = at_most(load_wide(values + i), splat_wide(limit)); bits;
         bits &= bits - 1) {
      places[found++] = static_cast<int32_t>(i + std::countr_zero(bits));
    }
  }
  for (; i < count; ++i) {
    if (values[i] <= limit) places[found++] = static_cast<int32_t>(i);
  }
  return found;
}

// Each lane sorts its own column, by passing every value down a list of the least so far.
void radii(const float* square, int64_t count, int64_t stride, float* least, float* radius) {
  for (int64_t column = 0; column < count; column += kWide) {
    Wide sorted[kRadiusRank];
    REIDSDK_UNROLL for (int j = 0; j < kRadiusRank; ++j) sorted[j] = splat_wide(INFINITY);
    for (int64_t row = 0; row < count; ++row) {
      const Wide value = load_wide(square + row * stride + column);
      REIDSDK_UNROLL for (int j = kRadiusRank - 1; j > 0; --j) {
        sorted[j] = min(sorted[j], max(sorted[j - 1], value));
      }
      sorted[0] = min(sorted[0], value);
    }
    Wide last = splat_wide(0);
    REIDSDK_UNROLL for (int j = 0; j < kRadiusRank; ++j) {
      if (j < count - 1) last = sorted[j];
    }
    store(least + column, sorted[0]);
    store(radius + column, last);
  }
}

constexpr Kernels kKernels{
    kTile,           load_row,          accumulate,  dense, gather,       subtract, quantise,
    quantise_narrow, bound_tile<kTile>, bound_block, cut,   places_up_to, radii};
