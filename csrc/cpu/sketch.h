// The CPU's narrow copy of a table, and of the queries that scan it.
//
// With c the centre, write a row as g = c + g' and a query as q = a c + q'. Then
//     q . g = q . c + a (c . g') + q' . g'        |q - g|^2 = |q'|^2 + |g'|^2 - 2 q' . g'  (a = 1)
// and only q' . g' costs work for each pair. P is a basis of few directions, or else the identity.
// With P q' = s x + e and P g' = t y + f for codes x and y, and r(v)^2 = |v|^2 - |P v|^2,
//     |q' . g' - s t (x . y)|  <=  |e| |g'| + (|q'| + |e|) |f| + r(q') r(g')  <=  |e| |g'| + N F
//     N^2 = (|q'| + |e|)^2 + (B r(q'))^2          F^2 = |f|^2 + (r(g') / B)^2
// by Cauchy-Schwarz, where every norm is measured, not assumed. Any factor would do for B;
// Level::balance makes the last step nearly tight. A relative slack covers every float32 rounding,
// both here and in the distance that is being bounded.
//
// y has 8 bits a value. A large table also keeps levels with y in 4 and 2 bits, each with its own
// t and f, for which the same bound holds.
#pragma once

#include <vector>

#include "cpu/basis.h"
#include "cpu/level.h"

namespace reidsdk::cpu {

// Queries in the form that Kernels::bound reads, tile after tile.
struct QueryCodes {
  std::vector<std::int8_t> codes;
  std::vector<QueryTerms> terms;
  int64_t bytes_per_query = 0;
};

class PanelSketch final : public Sketch {
 public:
  PanelSketch(const Kernels& kernels, int threads) : kernels_(&kernels), threads_(threads) {}

  void update(Rows rows, std::span<const int32_t> changed) override;

  // Queries [first, first + count) of the scan. Euclidean bounds are of the squared distance.
  QueryCodes encode(const Scan& scan, int64_t first, int64_t count, const Level& level) const;

  // The narrowest first, and the last has 8 bits.
  const std::vector<Level>& levels() const { return levels_; }
  // How many codes a row has.
  int64_t columns() const { return basis_ ? basis_->directions.rows().count : width_; }

  // A sum of `width` terms in 8 lanes is off by at most (width / 8 + 3) 2^-24 of its terms'
  // magnitudes. A bound holds fewer than eight such sums, and some dozens of single roundings.
  float slack() const { return static_cast<float>(width_ + 128) * 0x1p-24f; }

 private:
  struct Coded;

  void extend(Rows rows, std::span<const int32_t> changed);
  template <class Source, class Sink>
  void encode_each(int64_t count, CodeLimits limits, Source source, Sink sink) const;
  void encode_rows(Rows rows, std::span<const int32_t> which);

  const Kernels* kernels_;
  int threads_;
  std::vector<Level> levels_;
  int64_t width_ = 0, count_ = 0;
  std::vector<float> centre_;
  float centre_square_ = 0;
  std::optional<Basis> basis_;
  int64_t fitted_at_ = 0;  // how many rows there were when the centre and the basis were chosen
};

}  // namespace reidsdk::cpu
