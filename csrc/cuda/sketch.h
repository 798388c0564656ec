// An int8 copy of the rows, less their centre. kernels/bounds.cuh says what it proves.
#pragma once

#include "cuda/gpu.h"

namespace reidsdk::cuda {

// The words that `rows` coded rows take up.
inline int64_t code_words(int64_t rows, int64_t width) { return rows * round_up(width, kStep) / 4; }

class CodedRows final : public Sketch {
 public:
  explicit CodedRows(Gpu& gpu) : gpu_(gpu) {}

  void update(Rows rows, std::span<const int32_t> changed) override;

  const float* centre() const { return centre_; }
  const std::uint32_t* codes() const { return codes_; }
  const RowTerms* terms() const { return terms_; }

 private:
  Array<float> mean_of(Rows rows) const;

  Gpu& gpu_;
  Array<float> centre_;
  Array<std::uint32_t> codes_;
  Array<RowTerms> terms_;
  int64_t count_ = 0, room_ = 0, width_ = 0;
  int64_t recentre_in_ = 0;  // how many more rows may be added or changed under this centre
};

}  // namespace reidsdk::cuda
