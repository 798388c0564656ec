// The one source of the kernels that kernels.h describes. It is included inside an unnamed
// namespace, after an instruction set has defined:
//
//   F8            8 floats: load, store, splat, add, sub, mul, fma, max, sum4, at_most
//   Codes         one group of one panel: load_codes
//   Partial       a query's sums over a chunk for kPanel rows: start, multiply_add, widen
//   kTile         how many Partials fit in registers

// The compiler has to unroll the loops over a tile before it can keep the tile in registers.
#if defined(__GNUC__)
#define REIDSDK_UNROLL _Pragma("GCC unroll 16")
#define REIDSDK_PREFETCH(address) __builtin_prefetch(address)
#else
#define REIDSDK_UNROLL
#define REIDSDK_PREFETCH(address)
#endif

inline F8 magnitude(F8 x) { return max(x, sub(splat(0), x)); }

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

template <Scan::Form form>
inline F8 step(F8 a, F8 b, F8 lanes) {
  if constexpr (form == Scan::kProduct) return fma(a, b, lanes);
  const F8 difference = sub(a, b);
  return fma(difference, difference, lanes);
}

// N rows of a by four rows b, over columns [begin, end). The lanes wait in `carried` between the
// column blocks of a wide row; after the last block, `valid` totals of each row of a go to `to`.
// Meanwhile as many columns from `ahead` on are fetched into the cache.
template <Scan::Form form, int N>
inline void dense_tile(Rows a, const float* const* b, const float* ahead, int64_t begin,
                       int64_t end, F8* carried, int64_t at, float* to, int64_t stride,
                       int64_t valid) {
  F8 lanes[N][4];
  REIDSDK_UNROLL for (int i = 0; i < N; ++i) {
    REIDSDK_UNROLL for (int j = 0; j < 4; ++j) lanes[i][j] =
        begin ? carried[at + i * 4 + j] : splat(0);
  }
  for (int64_t column = begin; column < end; column += kLanes) {
    REIDSDK_PREFETCH(ahead + column);
    F8 left[N];
    REIDSDK_UNROLL for (int i = 0; i < N; ++i) left[i] = load(a.data + i * a.stride + column);
    REIDSDK_UNROLL for (int j = 0; j < 4; ++j) {
      const F8 right = load(b[j] + column);
      REIDSDK_UNROLL for (int i = 0; i < N; ++i) {
        lanes[i][j] = step<form>(left[i], right, lanes[i][j]);
      }
    }
  }
  REIDSDK_UNROLL for (int i = 0; i < N; ++i) {
    if (end < a.width) {
      REIDSDK_UNROLL for (int j = 0; j < 4; ++j) carried[at + i * 4 + j] = lanes[i][j];
    } else if (valid >= 4) {
      sum4(lanes[i][0], lanes[i][1], lanes[i][2], lanes[i][3], to + i * stride);
    } else {
      float sums[4];
      sum4(lanes[i][0], lanes[i][1], lanes[i][2], lanes[i][3], sums);
      for (int64_t j = 0; j < valid; ++j) to[i * stride + j] = sums[j];
    }
  }
}

// Four rows of b stay in the first cache while a block of a passes by from the second.
template <Scan::Form form>
void dense_blocks(Rows a, Rows b, float* to, int64_t stride) {
  constexpr int N = form == Scan::kProduct ? 3 : 2;
  constexpr int64_t kBlockA = 48, kBlockB = 64;
  const int64_t columns = a.width <= 1024 ? a.width : 512;
  struct Carried {
    F8 lanes[kBlockB / 4][kBlockA * 4];
  };
  const std::unique_ptr<Carried> carried(a.width > columns ? new Carried : nullptr);
  for (int64_t b0 = 0; b0 < b.count; b0 += kBlockB) {
    for (int64_t a0 = 0; a0 < a.count; a0 += kBlockA) {
      const int64_t a1 = std::min(a0 + kBlockA, a.count), b1 = std::min(b0 + kBlockB, b.count);
      for (int64_t begin = 0; begin < a.width; begin += columns) {
        const int64_t end = std::min(begin + columns, a.width);
        for (int64_t j = b0; j < b1; j += 4) {
          const float* four[4];
          for (int n = 0; n < 4; ++n) four[n] = b.data + std::min(j + n, b1 - 1) * b.stride;
          F8* lanes = carried ? carried->lanes[(j - b0) / 4] : nullptr;
          int64_t i = a0;
          for (unsigned turn = 0; i + N <= a1; i += N, ++turn) {
            const float* ahead = b.data + std::min(j + 4 + turn % 4, b.count - 1) * b.stride;
            dense_tile<form, N>(a.slice(i, N), four, ahead, begin, end, lanes, (i - a0) * 4,
                                to + i * stride + j, stride, b1 - j);
          }
          for (; i < a1; ++i) {
            dense_tile<form, 1>(a.slice(i, 1), four, four[3], begin, end, lanes, (i - a0) * 4,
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
  const float scale = std::max({peak / limits.value, std::sqrt(fullest) / limits.norm, 1e-19f});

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

// dots[i] = the code products of query i with the panel's rows, which float32 holds exactly enough:
// the bound's slack covers their rounding.
template <int N>
inline void panel_dots(const std::int8_t* query, const std::uint8_t* codes, int64_t width,
                       F8 (&dots)[N][2]) {
  for (int64_t begin = 0; begin < width; begin += kChunk) {
    Partial sums[N];
    REIDSDK_UNROLL for (int i = 0; i < N; ++i) sums[i] = start(query + i * sizeof(ChunkOffset));
    query += N * sizeof(ChunkOffset);
    const std::uint8_t* end = codes + std::min(kChunk, width - begin) * kPanel;
    do {
      const Codes group = load_codes(codes);
      REIDSDK_UNROLL for (int i = 0; i < N; ++i) multiply_add(sums[i], group, query + i * kGroup);
      query += N * kGroup;
      codes += kGroup * kPanel;
    } while (codes != end);
    REIDSDK_UNROLL for (int i = 0; i < N; ++i) {
      F8 low, high;
      widen(sums[i], low, high);
      dots[i][0] = add(dots[i][0], low);
      dots[i][1] = add(dots[i][1], high);
    }
  }
}

template <int N>
void bound_tile(const BoundJob& job) {
  if constexpr (N > 1) {
    if (job.queries < N) return bound_tile<N - 1>(job);
  }
  // Survivors are noted without a branch and read later, as their places cannot be predicted.
  struct Note {
    float lower[kLanes], radius[kLanes];
    unsigned bits;
    int32_t query, row;
  };
  constexpr int kNotes = 128;
  Note notes[kNotes];
  Note* note = notes;

  for (int64_t p = 0; p < job.panel_count; ++p) {
    const std::uint8_t* panel = job.panels + p * panel_bytes(job.width);
    if (job.allowed[p]) {
      F8 dots[N][2];
      REIDSDK_UNROLL for (int i = 0; i < N; ++i) dots[i][0] = dots[i][1] = splat(0);
      panel_dots<N>(job.codes, panel + sizeof(PanelHeader), job.width, dots);
      const auto& header = *reinterpret_cast<const PanelHeader*>(panel);
      for (int half = 0; half < 2; ++half) {
        const int64_t at = half * kLanes;
        const F8 scale = load(header.scale + at), error = load(header.error + at);
        const F8 norm = load(header.norm + at), along = load(header.along + at);
        const F8 bias = job.bias ? load(job.bias + p * kPanel + at) : mul(norm, norm);
        const F8 slack = mul(splat(job.slack), magnitude(bias));
        const unsigned allowed = (job.allowed[p] >> at) & 0xFF;
        const auto row = static_cast<int32_t>(job.first_row + p * kPanel + at);
        REIDSDK_UNROLL for (int i = 0; i < N; ++i) {
          const QueryTerms& q = job.terms[i];
          const F8 radius = fma(splat(q.norm), error, fma(splat(q.error), norm, slack));
          const F8 product =
              fma(splat(q.scale), mul(scale, dots[i][half]), fma(splat(q.along), along, radius));
          const F8 lower = sub(add(splat(q.constant - q.margin), bias), product);
          const unsigned bits = at_most(lower, splat(job.candidates[i].admit)) & allowed;
          store(note->lower, lower);
          store(note->radius, radius);
          note->bits = bits;
          note->query = i;
          note->row = row;
          note += bits != 0;
        }
      }
    }
    if (p + 1 < job.panel_count && note + 2 * N < notes + kNotes) continue;
    for (const Note* read = notes; read != note; ++read) {
      Candidates& to = job.candidates[read->query];
      const float margin = job.terms[read->query].margin;
      int64_t count = to.count;
      for (unsigned bits = read->bits; bits; bits &= bits - 1, ++count) {
        const int l = std::countr_zero(bits);
        to.lower[count] = read->lower[l];
        to.upper[count] = std::max(0.f, read->lower[l] + 2 * (read->radius[l] + margin));
        to.rows[count] = read->row + l;
      }
      to.count = count;
    }
    note = notes;
  }
}

// Bisects on the value. Counting has no branch to mispredict, unlike a partition. The values are
// not negative, so their bits order as they do.
float cut(const float* values, int64_t count, int64_t k) {
  int32_t low = std::numeric_limits<int32_t>::max(), high = 0;
  for (int64_t i = 0; i < count; ++i) {
    low = std::min(low, std::bit_cast<int32_t>(values[i]));
    high = std::max(high, std::bit_cast<int32_t>(values[i]));
  }
  for (int64_t kept = count; low < high && kept > k + k / 16;) {
    const int32_t middle = low + (high - low) / 2;
    int32_t under = 0;
    for (int64_t i = 0; i < count; ++i) under += std::bit_cast<int32_t>(values[i]) <= middle;
    if (under >= k) {
      high = middle;
      kept = under;
    } else {
      low = middle + 1;
    }
  }
  return std::bit_cast<float>(high);
}

constexpr Kernels kKernels{kTile,    load_row, accumulate,        dense, gather,
                           subtract, quantise, bound_tile<kTile>, cut};
