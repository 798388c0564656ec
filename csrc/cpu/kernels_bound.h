// The part of kernels_source.h that reads a sketch.

inline void add_widened(const Partial& sums, Wide (&dots)[kPanelWides]) {
  Wide chunk[kPanelWides];
  widen(sums, chunk);
  for (int part = 0; part < kPanelWides; ++part) dots[part] = add(dots[part], chunk[part]);
}

// dots[i] = the code products of query i with the panel's rows, which float32 holds exactly enough:
// the bound's slack covers their rounding.
template <int N>
inline void panel_dots(const std::int8_t* query, const std::uint8_t* codes, int64_t width,
                       Wide (&dots)[N][kPanelWides]) {
  REIDSDK_UNROLL for (int i = 0; i < N; ++i) {
    for (Wide& dot : dots[i]) dot = splat_wide(0);
  }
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
    REIDSDK_UNROLL for (int i = 0; i < N; ++i) add_widened(sums[i], dots[i]);
  }
}

// The terms of kWide rows of a panel, and their bound as QueryTerms gives it.
struct RowTerms {
  Wide scale, error, norm, along, bias, slack;
};

inline RowTerms row_terms(const std::uint8_t* panel, int64_t at, const float* bias, float slack) {
  const auto& header = *reinterpret_cast<const PanelHeader*>(panel);
  const Wide norm = load_wide(header.norm + at);
  const Wide own = bias ? load_wide(bias + at) : mul(norm, norm);
  return {load_wide(header.scale + at),
          load_wide(header.error + at),
          norm,
          load_wide(header.along + at),
          own,
          mul(splat_wide(slack), magnitude(own))};
}

// Without the query's margin.
inline Wide radius_of(const QueryTerms& q, const RowTerms& rows) {
  return fma(splat_wide(q.norm), rows.error, fma(splat_wide(q.error), rows.norm, rows.slack));
}

inline Wide lower_bound_of(const QueryTerms& q, const RowTerms& rows, Wide dots) {
  const Wide product = fma(splat_wide(q.scale), mul(rows.scale, dots),
                           fma(splat_wide(q.along), rows.along, radius_of(q, rows)));
  return sub(add(splat_wide(q.floor), rows.bias), product);
}

template <int N>
void bound_tile(const BoundJob& job) {
  if constexpr (N > 1) {
    if (job.queries < N) return bound_tile<N - 1>(job);
  }
  // Survivors are noted without a branch and read later, as their places cannot be predicted.
  struct Note {
    float lower[kWide], radius[kWide];
    unsigned bits;
    int32_t query, row;
  };
  constexpr int kNotes = 64;
  Note notes[kNotes];
  Note* note = notes;

  for (int64_t p = 0; p < job.panel_count; ++p) {
    const std::uint8_t* panel = job.panels + p * panel_bytes(job.width);
    if (job.allowed[p]) {
      for (int64_t line = p * job.ahead_lines; line < (p + 1) * job.ahead_lines; ++line) {
        REIDSDK_PREFETCH_FAR(reinterpret_cast<const void*>(job.ahead + line * kLine));
      }
      Wide dots[N][kPanelWides];
      panel_dots<N>(job.codes, panel + sizeof(PanelHeader), job.width, dots);
      REIDSDK_UNROLL for (int part = 0; part < kPanelWides; ++part) {
        const int64_t at = part * kWide;
        const RowTerms rows =
            row_terms(panel, at, job.bias ? job.bias + p * kPanel : nullptr, job.slack);
        const Wide limits = load_wide(job.limits + p * kPanel + at);
        const unsigned allowed = (job.allowed[p] >> at) & ((1u << kWide) - 1);
        // Most panels of a long scan hold nothing for any query of the tile.
        Wide least = splat_wide(INFINITY), excess = least;
        REIDSDK_UNROLL for (int i = 0; i < N; ++i) {
          const Wide lower = dots[i][part] = lower_bound_of(job.terms[i], rows, dots[i][part]);
          least = min(least, lower);
          excess = min(excess, sub(lower, splat_wide(job.candidates[i].admit)));
        }
        if (!((at_most(excess, splat_wide(0)) | at_most(least, limits)) & allowed)) continue;
        REIDSDK_UNROLL for (int i = 0; i < N; ++i) {
          const Wide admit = max(limits, splat_wide(job.candidates[i].admit));
          const unsigned bits = at_most(dots[i][part], admit) & allowed;
          store(note->lower, dots[i][part]);
          store(note->radius, radius_of(job.terms[i], rows));
          note->bits = bits;
          note->query = i;
          note->row = static_cast<int32_t>(job.first_row + p * kPanel + at);
          note += bits != 0;
        }
      }
    }
    if (p + 1 < job.panel_count && note + kPanelWides * N < notes + kNotes) continue;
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
