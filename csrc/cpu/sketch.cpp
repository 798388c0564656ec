#include "cpu/sketch.h"

#include <numeric>

#include "core/memory.h"
#include "cpu/threads.h"

namespace reidsdk::cpu {
namespace {

// Any centre gives a true bound. The mean of a sample gives a tight one.
std::vector<float> sample_mean(const Kernels& kernels, Rows rows) {
  const int64_t count = std::min<int64_t>(rows.count, 512);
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

}  // namespace

float PanelSketch::dot(const float* a, const float* b) const {
  const int32_t row = 0;
  float value;
  kernels_.gather(Scan::kProduct, a, {const_cast<float*>(b), 1, width_, width_}, &row, 1, &value);
  return value;
}

void PanelSketch::reserve(int64_t rows) {
  if (rows <= capacity_) return;
  const int64_t capacity = round_up(std::max(rows, capacity_ + capacity_ / 2), kPanel);
  Buffer grown = allocate_host(capacity / kPanel * panel_bytes(width_), "the index");
  if (count_) std::memcpy(grown.get(), panels_.get(), panel_of(count_ + kPanel - 1) - panel_of(0));
  panels_ = std::move(grown);
  capacity_ = capacity;
}

void PanelSketch::update(Rows rows, std::span<const int32_t> changed) {
  width_ = rows.width;
  reserve(rows.count);
  count_ = std::min(count_, rows.count);
  if (rows.count > 4 * centred_at_) {
    centre_ = sample_mean(kernels_, rows);
    centre_square_ = dot(centre_.data(), centre_.data());
    centred_at_ = rows.count;
    count_ = 0;
  }
  if (round_up(rows.count, kPanel) > round_up(count_, kPanel)) {
    // The last panel's spare places are read too, though never admitted.
    std::memset(panel_of(rows.count - 1), 0, panel_bytes(width_));
  }
  std::vector<int32_t> which(rows.count - count_);
  std::iota(which.begin(), which.end(), static_cast<int32_t>(count_));
  for (int32_t row : changed) {
    if (row < count_) which.push_back(row);
  }
  encode_rows(rows, which);
  count_ = rows.count;
}

void PanelSketch::encode_rows(Rows rows, std::span<const int32_t> which) {
  const auto encode = [&](int64_t begin, int64_t end) {
    const int64_t width = width_;
    std::vector<float> centred(width);
    std::vector<std::int8_t> codes(width);
    for (int32_t row : which.subspan(begin, end - begin)) {
      const Quantised coded = kernels_.quantise(rows.slice(row, 1).data, centre_.data(), 1, width,
                                                kRowLimits, centred.data(), codes.data());
      auto& header = *reinterpret_cast<PanelHeader*>(panel_of(row));
      const int64_t place = row % kPanel;
      header.scale[place] = coded.scale;
      header.error[place] = coded.error;
      header.norm[place] = coded.norm;
      header.along[place] = dot(centre_.data(), centred.data());
      std::uint8_t* to = panel_of(row) + sizeof(PanelHeader) + place * kGroup;
      const std::int8_t* from = codes.data();
      for (int64_t i = 0; i < width; i += kGroup) {
        std::uint32_t group;
        std::memcpy(&group, from + i, kGroup);
        group ^= 0x80808080u;
        std::memcpy(to + i * kPanel, &group, kGroup);
      }
    }
  };
  parallel_ranges(std::ssize(which), static_cast<double>(width_), threads_, encode);
}

QueryCodes PanelSketch::encode(const Scan& scan, int64_t first, int64_t count) const {
  const int64_t width = width_;
  QueryCodes encoded;
  encoded.bytes_per_query = width + round_up(width, kChunk) / kChunk * sizeof(ChunkOffset);
  encoded.codes.resize(count * encoded.bytes_per_query);
  encoded.terms.resize(count);
  std::vector<float> centred(width);
  std::vector<std::int8_t> codes(width);
  const bool product = scan.form == Scan::kProduct;

  for (int64_t i = 0; i < count; ++i) {
    const float* query = scan.queries.slice(first + i, 1).data;
    const float overlap = product ? dot(query, centre_.data()) : 0;
    const float multiple = product ? overlap / std::max(centre_square_, 1e-12f) : 1;
    const auto [scale, error, norm] = kernels_.quantise(query, centre_.data(), multiple, width,
                                                        kQueryLimits, centred.data(), codes.data());
    if (product) {
      const float bias = scan.query_bias[first + i], centre_norm = std::sqrt(centre_square_);
      const float whole = norm + std::abs(multiple) * centre_norm;  // at least |q|
      const float margin = slack() * (whole * centre_norm + std::abs(bias)) + 1e-30f;
      encoded.terms[i] = {bias - overlap,          multiple,     scale,
                          error + slack() * whole, norm + error, margin};
    } else {
      const float margin = slack() * norm * norm + 1e-30f;
      encoded.terms[i] = {norm * norm,        0,     2 * scale, 2 * (error + slack() * norm),
                          2 * (norm + error), margin};
    }

    const int64_t place = i % kernels_.tile;
    const int64_t tile = std::min<int64_t>(kernels_.tile, count - (i - place));
    std::int8_t* to = encoded.codes.data() + (i - place) * encoded.bytes_per_query;
    for (int64_t begin = 0; begin < width; begin += kChunk) {
      const std::int8_t* from = codes.data() + begin;
      const int64_t columns = std::min(kChunk, width - begin);
      const ChunkOffset offset = chunk_offset(from, columns);
      std::memcpy(to + place * sizeof offset, &offset, sizeof offset);
      to += tile * sizeof offset;
      for (int64_t j = 0; j < columns; j += kGroup, to += tile * kGroup) {
        std::memcpy(to + place * kGroup, from + j, kGroup);
      }
    }
  }
  return encoded;
}

}  // namespace reidsdk::cpu
