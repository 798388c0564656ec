// A few directions that hold nearly all of a table's variance. Where there are such, a sketch of
// the rows' coordinates in them is several times narrower than one of the rows.
#pragma once

#include <optional>
#include <vector>

#include "cpu/kernels.h"

namespace reidsdk::cpu {

// Rows in host memory, zero at first.
class Block {
 public:
  Block(int64_t count, int64_t width);
  const Rows& rows() const { return rows_; }
  float* operator[](int64_t row) const { return rows_.slice(row, 1).data; }

 private:
  Buffer buffer_;
  Rows rows_;
};

struct Basis {
  Block directions;  // the rows of P, nearly orthonormal
  // Covers how far P' P may exceed the identity, and the rounding of P x, as a share of |x|^2.
  float leak;
};

constexpr int64_t kLeastBasisRows = 4096;

// Whether a table's sketch outgrows the caches, so that a search is nearly all scanning.
constexpr bool is_large(int64_t rows, int64_t width) { return rows * width >= 1 << 24; }

// Fits a sample of `rows`. There is none if they are too few or too evenly spread to gain from it.
std::optional<Basis> fit_basis(const Kernels& kernels, int threads, Rows rows, const float* centre);

}  // namespace reidsdk::cpu
