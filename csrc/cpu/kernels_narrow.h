// The part of kernels_source.h that writes a sketch's narrow levels, and reads them for one query.

template <int kBits>
Quantised climb_ladder(const float* x, int64_t width, float square, std::uint8_t* places) {
  constexpr auto& kCodes = Ladder<kBits>::codes;
  constexpr int kHalf = 1 << (kBits - 1);
  const float scale =
      std::max(std::sqrt(square / static_cast<float>(width)) / Ladder<kBits>::spread, kLeastScale);
  F8 squares = splat(0);
  for (int64_t begin = 0; begin < width; begin += kChunk) {
    const int64_t count = std::min(kChunk, width - begin);
    float codes[kChunk];
    int32_t found[kChunk];
    for (int64_t i = 0; i < count; ++i) {  // compilers vectorise this
      const float size = std::abs(x[begin + i]);
      int32_t rung = 0, code = kCodes[kHalf];
      REIDSDK_UNROLL for (int j = kHalf + 1; j < 2 * kHalf; ++j) {
        const int32_t above = -(size > 0.5f * (kCodes[j - 1] + kCodes[j]) * scale);
        rung -= above;
        code += above & (kCodes[j] - kCodes[j - 1]);
      }
      const int32_t negative = std::bit_cast<int32_t>(x[begin + i]) >> 31;
      found[i] = kHalf + (rung ^ negative);
      codes[i] = static_cast<float>((code ^ negative) - negative);
    }
    for (int64_t i = 0; i < count; ++i) places[begin + i] = static_cast<std::uint8_t>(found[i]);
    for (int64_t i = 0; i < count; i += kLanes) {
      const F8 error = fma(load(codes + i), splat(-scale), load(x + begin + i));
      squares = fma(error, error, squares);
    }
  }
  return {scale, std::sqrt(sum(squares)) + kNormFloor, square};
}

Quantised quantise_narrow(const float* x, int64_t width, float square, int bits,
                          std::uint8_t* places) {
  return bits == 4 ? climb_ladder<4>(x, width, square, places)
                   : climb_ladder<2>(x, width, square, places);
}

// For each nibble, the stored form of the code in its `part`-th kBits bits.
template <int kBits>
struct NibbleCodes {
  constexpr NibbleCodes() {
    for (int part = 0; part < 4 / kBits; ++part) {
      for (int nibble = 0; nibble < 16; ++nibble) {
        const int place = (nibble >> part * kBits) % (1 << kBits);
        of[part][nibble] = static_cast<std::uint8_t>(Ladder<kBits>::codes[place] + 128);
      }
    }
  }
  std::uint8_t of[4 / kBits][16] = {};
};

// Takes the groups that share one line of a panel.
template <int kBits>
inline void multiply_add_line(Partial& sums, const std::uint8_t* line, const std::int8_t* query) {
  const Codes packed = load_codes(line);
  if constexpr (kBits == 8) {
    multiply_add(sums, packed, query);
  } else {
    static constexpr NibbleCodes<kBits> kCodes;
    REIDSDK_UNROLL for (int high = 0; high < 2; ++high) {
      const Codes places = nibbles(packed, high);
      REIDSDK_UNROLL for (int part = 0; part < 4 / kBits; ++part, query += kGroup) {
        multiply_add(sums, look_up(kCodes.of[part], places), query);
      }
    }
  }
}

template <int kBits>
void bound_block_at(const BlockJob& job) {
  // One query's sums would each wait for the last, so several panels go side by side.
  constexpr int kAbreast = kTile / 3 > 0 ? kTile / 3 : 1;
  constexpr int64_t kLineColumns = kGroup * 8 / kBits;
  const int64_t bytes = panel_bytes(job.width, kBits);
  Wide least[kPanelWides];
  for (Wide& value : least) value = splat_wide(INFINITY);
  for (int64_t first = 0; first < kBlock / kPanel; first += kAbreast) {
    const std::uint8_t* panels = job.panels + first * bytes;
    unsigned any = 0;
    for (int p = 0; p < kAbreast; ++p) any |= job.allowed[first + p];
    if (!any) {
      std::fill_n(job.lower + first * kPanel, kAbreast * kPanel, INFINITY);
      continue;
    }
    Wide dots[kAbreast][kPanelWides] = {};
    const std::int8_t* query = job.codes;
    const std::uint8_t* line = panels + sizeof(PanelHeader);
    // The processor does not foresee reads that hop between panels.
    auto ahead = reinterpret_cast<std::uintptr_t>(panels) + kAbreast * bytes;
    for (std::size_t i = 0; i < kAbreast * sizeof(PanelHeader); i += kLine, ahead += kLine) {
      REIDSDK_PREFETCH(reinterpret_cast<const void*>(ahead));
    }
    for (int64_t begin = 0; begin < job.width; begin += kChunk) {
      Partial sums[kAbreast];
      REIDSDK_UNROLL for (int p = 0; p < kAbreast; ++p) sums[p] = start(query);
      query += sizeof(ChunkOffset);
      const std::int8_t* end = query + std::min(kChunk, job.width - begin);
      do {
        REIDSDK_UNROLL for (int p = 0; p < kAbreast; ++p, ahead += kLine) {
          REIDSDK_PREFETCH(reinterpret_cast<const void*>(ahead));
          multiply_add_line<kBits>(sums[p], line + p * bytes, query);
        }
        line += kLine;
      } while ((query += kLineColumns) != end);
      REIDSDK_UNROLL for (int p = 0; p < kAbreast; ++p) add_widened(sums[p], dots[p]);
    }
    REIDSDK_UNROLL for (int p = 0; p < kAbreast; ++p) {
      const int64_t row = (first + p) * kPanel;
      for (int part = 0; part < kPanelWides; ++part) {
        const int64_t at = part * kWide;
        const RowTerms rows =
            row_terms(panels + p * bytes, at, job.bias ? job.bias + row : nullptr, job.slack);
        const Wide bound = max(splat_wide(0), lower_bound_of(job.terms, rows, dots[p][part]));
        const Wide lower = only(job.allowed[first + p] >> at, bound);
        store(job.lower + row + at, lower);
        least[part] = min(least[part], lower);
      }
    }
  }
  for (int part = 0; part < kPanelWides; ++part) store(job.least + part * kWide, least[part]);
}

void bound_block(const BlockJob& job) {
  if (job.bits == 2) return bound_block_at<2>(job);
  if (job.bits == 4) return bound_block_at<4>(job);
  bound_block_at<8>(job);
}
