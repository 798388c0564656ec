#include "cpu/sketch.h"

#include <numeric>

#include "core/memory.h"
#include "cpu/threads.h"

namespace reidsdk::cpu {
namespace {

constexpr int64_t kCentreSample = 512;  // whose mean leaves the rows within 0.1 % of their shortest
// The sketch is fitted again when the rows have grown by this factor, at a constant cost a row.
constexpr int64_t kRefitGrowth = 3;
// Fewer bytes a row than this would save little beside the header, and bound too loosely.
constexpr int64_t kLeastRowBytes = 48;

// Any centre gives a true bound. The mean of a sample gives a tight one.
std::vector<float> sample_mean(const Kernels& kernels, Rows rows) {
  const int64_t count = std::min(rows.count, kCentreSample);
  std::vector<int32_t> sample(count);
  for (int64_t i = 0; i < count; ++i) sample[i] = static_cast<int32_t>(i * rows.count / count);
  const std::vector<float> weights(count, 1.f / static_cast<float>(count));
  std::vector<float> mean(rows.width);
  kernels.accumulate(rows, sample.data(), weights.data(), count, mean.data());
  return mean;
}

ChunkOffset chunk_offset(const std::int8_t* codes, int64_t count) {
  int32_t first = 0, second = 0;
  for (int64_t i = 0; i < count; i += kGroup) {
    first += codes[i] + codes[i + 1];
    second += codes[i + 2] + codes[i + 3];
  }
  return {{static_cast<std::int16_t>(-128 * first), static_cast<std::int16_t>(-128 * second)},
          -128 * (first + second)};
}

// Puts a query's codes at its `place` in a tile of that many queries, as BoundJob lays them out.
void interleave(const std::int8_t* codes, int64_t width, int64_t place, int64_t tile,
                std::int8_t* to) {
  for (int64_t begin = 0; begin < width; begin += kChunk) {
    const int64_t columns = std::min(kChunk, width - begin);
    const ChunkOffset offset = chunk_offset(codes + begin, columns);
    std::memcpy(to + place * sizeof offset, &offset, sizeof offset);
    to += tile * sizeof offset;
    for (int64_t j = 0; j < columns; j += kGroup, to += tile * kGroup) {
      std::memcpy(to + place * kGroup, codes + begin + j, kGroup);
    }
  }
}

float dot(const Kernels& kernels, const float* a, const std::vector<float>& b) {
  const int32_t row = 0;
  const Rows one{const_cast<float*>(b.data()), 1, std::ssize(b), std::ssize(b)};
  float value;
  kernels.gather(Scan::kProduct, a, one, &row, 1, &value);
  return value;
}

float length(double a, double b) { return static_cast<float>(std::sqrt(a * a + b * b)); }

}  // namespace

struct PanelSketch::Coded {
  float scale, error, along;
  float norm;       // of the centred vector
  float remainder;  // r
  const std::int8_t* codes;
  const float* coordinates;  // P times the centred vector
  float square;              // of those
};

// For each i under `count`, source(i, to) writes a centred vector and sink(i, coded) takes it.
template <class Source, class Sink>
void PanelSketch::encode_each(int64_t count, CodeLimits limits, Source source, Sink sink) const {
  constexpr int64_t kMost = 48;  // vectors projected at once: a block of Kernels::dense
  const int64_t batch = basis_ ? std::min(count, kMost) : 1, width = columns();
  const Block centred(batch, width_), coordinates = basis_ ? Block(batch, width) : centred;
  std::vector<std::int8_t> codes(width);
  Centred measured[kMost];
  for (int64_t first = 0; first < count; first += batch) {
    const int64_t some = std::min(batch, count - first);
    for (int64_t i = 0; i < some; ++i) measured[i] = source(first + i, centred[i]);
    if (basis_) {
      kernels_->dense(Scan::kProduct, centred.rows().slice(0, some), basis_->directions.rows(),
                      coordinates[0], width);
    }
    for (int64_t i = 0; i < some; ++i) {
      const Quantised coded = kernels_->quantise(coordinates[i], width, limits, codes.data());
      const float square = measured[i].square;
      const float outside = basis_ ? square * (1 + basis_->leak) - coded.square : 0;
      sink(first + i,
           Coded{coded.scale, coded.error, measured[i].along, std::sqrt(square) + kNormFloor,
                 std::sqrt(std::max(outside, 0.f)), codes.data(), coordinates[i], coded.square});
    }
  }
}

void PanelSketch::update(Rows rows, std::span<const int32_t> changed) {
  const bool basis_due = fitted_at_ < kLeastBasisRows && rows.count >= kLeastBasisRows;
  const bool levels_due = !is_large(fitted_at_, rows.width) && is_large(rows.count, rows.width);
  if (rows.count <= kRefitGrowth * fitted_at_ && !basis_due && !levels_due)
    return extend(rows, changed);
  // It is made aside, so that running out of memory leaves this one whole.
  PanelSketch fresh(*kernels_, threads_);
  fresh.width_ = rows.width;
  fresh.centre_ = sample_mean(*kernels_, rows);
  fresh.centre_square_ = dot(*kernels_, fresh.centre_.data(), fresh.centre_);
  fresh.basis_ = fit_basis(*kernels_, threads_, rows, fresh.centre_.data());
  for (const int64_t columns = fresh.columns(); const int bits : {2, 4, 8}) {
    const bool useful = is_large(rows.count, rows.width) && columns * bits >= 8 * kLeastRowBytes &&
                        columns * bits % (8 * kGroup) == 0;
    if (bits == 8 || useful) fresh.levels_.emplace_back(bits, columns);
  }
  fresh.fitted_at_ = rows.count;
  fresh.extend(rows, {});
  *this = std::move(fresh);
}

void PanelSketch::extend(Rows rows, std::span<const int32_t> changed) {
  count_ = std::min(count_, rows.count);
  for (Level& level : levels_) level.grow(count_, rows.count);
  std::vector<int32_t> which(rows.count - count_);
  std::iota(which.begin(), which.end(), static_cast<int32_t>(count_));
  for (int32_t row : changed) {
    if (row < count_) which.push_back(row);
  }
  const double nanoseconds = width_ * (basis_ ? 1 + kDenseNanoseconds * columns() : 1);
  parallel_ranges(std::ssize(which), nanoseconds, threads_, [&](int64_t begin, int64_t end) {
    encode_rows(rows, std::span(which).subspan(begin, end - begin));
  });
  count_ = rows.count;
}

void PanelSketch::encode_rows(Rows rows, std::span<const int32_t> which) {
  const auto source = [&](int64_t i, float* to) {
    return kernels_->subtract(rows.slice(which[i], 1).data, centre_.data(), 1, width_, to);
  };
  std::vector<std::uint8_t> places(columns());
  encode_each(std::ssize(which), kRowLimits, source, [&](int64_t i, const Coded& coded) {
    for (const Level& level : levels_) {
      Quantised own{coded.scale, coded.error, coded.square};
      const auto* codes = reinterpret_cast<const std::uint8_t*>(coded.codes);
      if (level.bits < 8) {
        own = kernels_->quantise_narrow(coded.coordinates, columns(), coded.square, level.bits,
                                        places.data());
        codes = places.data();
      }
      const float error = length(own.error, coded.remainder / level.balance());
      level.write(which[i], {own.scale, error, coded.norm, coded.along}, codes);
    }
  });
}

QueryCodes PanelSketch::encode(const Scan& scan, int64_t first, int64_t count,
                               const Level& level) const {
  const int64_t width = columns();
  const bool product = scan.form == Scan::kProduct;
  QueryCodes encoded;
  encoded.bytes_per_query = width + round_up(width, kChunk) / kChunk * sizeof(ChunkOffset);
  encoded.codes.resize(count * encoded.bytes_per_query);
  encoded.terms.resize(count);

  const auto source = [&](int64_t i, float* to) {
    const float* query = scan.queries.slice(first + i, 1).data;
    QueryTerms& terms = encoded.terms[i];
    if (product) {
      const float overlap = dot(*kernels_, query, centre_);
      terms.constant = scan.query_bias[first + i] - overlap;
      terms.along = overlap / std::max(centre_square_, 1e-12f);
    }
    return kernels_->subtract(query, centre_.data(), product ? terms.along : 1, width_, to);
  };
  encode_each(count, kQueryLimits, source, [&](int64_t i, const Coded coded) {
    QueryTerms& terms = encoded.terms[i];
    const float centre = std::sqrt(centre_square_), times = product ? 1 : 2;
    const float whole = coded.norm + std::abs(terms.along) * centre;  // at least |q|, or |q'|
    if (!product) terms.constant = coded.norm * coded.norm;
    const float sizes = product ? whole * centre + std::abs(scan.query_bias[first + i]) : 0;
    const float leak = basis_ ? 2 * basis_->leak : 0;
    terms.scale = times * coded.scale;
    terms.error = times * (coded.error + leak * coded.norm + slack() * whole);
    terms.norm =
        times * length(coded.norm * (1 + leak) + coded.error, level.balance() * coded.remainder);
    terms.margin = slack() * (sizes + std::abs(terms.constant)) + 1e-30f;
    terms.floor = terms.constant - terms.margin;

    const int64_t place = i % kernels_->tile;
    const int64_t tile = std::min<int64_t>(kernels_->tile, count - (i - place));
    interleave(coded.codes, width, place, tile,
               encoded.codes.data() + (i - place) * encoded.bytes_per_query);
  });
  return encoded;
}

}  // namespace reidsdk::cpu
