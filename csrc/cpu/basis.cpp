// Subspace iteration, kStep directions at a time, until rows outside the sample leave little over.
#include "cpu/basis.h"

#include <random>
#include <utility>

#include "core/memory.h"
#include "cpu/threads.h"

namespace reidsdk::cpu {

Block::Block(int64_t count, int64_t width)
    : buffer_(allocate_host(count * width * sizeof(float), "the index")),
      rows_{static_cast<float*>(buffer_.get()), count, width, width} {
  std::fill_n(rows_.data, count * width, 0.f);
}

namespace {

constexpr int64_t kStep = 64, kMostDirections = 512;
// The rows that are fitted and those that test the fit. A long table can afford a closer fit.
constexpr int64_t kShortSample = 1024, kLongSample = 4096, kHeldOut = 128;
constexpr int64_t kLongRows = 65'536;
// The share of the variance that may be left over. On re-identification vectors, past this the rows
// that must be scored for a top-100 cost more than the narrower scan saves.
constexpr double kLeftOver = 0.06;
// The same where the scan is by far the larger cost: in a long table, or a very wide one.
constexpr double kLongLeftOver = 0.10, kWideLeftOver = 0.12;
constexpr double kBetterRate = 0.9;
constexpr float kMostLeak = 0.02f;  // more means that the fit went wrong

void transpose(Rows from, Rows to) {
  for (int64_t first = 0; first < from.count; first += 16) {
    for (int64_t j = 0; j < from.width; ++j) {
      for (int64_t i = first; i < first + 16; ++i) {
        to.data[j * to.stride + i] = from.data[i * from.stride + j];
      }
    }
  }
}

class Fitter {
 public:
  Fitter(const Kernels& kernels, int threads, Rows rows, const float* centre, int64_t most)
      : kernels_(kernels),
        threads_(threads),
        width_(rows.width),
        fitted_(rows.count < kLongRows ? kShortSample : kLongSample),
        sample_(fitted_ + kHeldOut, width_),
        sample_columns_(width_, fitted_),
        found_(most, width_),
        found_columns_(width_, most) {
    const int64_t count = fitted_ + kHeldOut;
    for (int64_t i = 0; i < count; ++i) {
      // The step is prime to the count, so any run of the sample is spread over the table.
      const int64_t row = i * 713 % count * rows.count / count;
      kernels.subtract(rows.slice(row, 1).data, centre, 1, width_, sample_[i]);
    }
    transpose(sample_.rows().slice(0, fitted_), sample_columns_.rows());
    variance_ = left_over_ = squares(held_out());
  }

  // Finds kStep more directions, and returns the share of the variance that is still left over.
  double extend() {
    const Rows block = found_.rows().slice(rank_, kStep);
    std::copy_n(sample_[rank_], kStep * width_, block.data);
    for (int pass = 0; pass < 2; ++pass) {
      orthonormalise(block);
      const Block weights = product(block, sample_.rows().slice(0, fitted_));
      std::copy_n(product(weights.rows(), sample_columns_.rows())[0], kStep * width_, block.data);
    }
    // The second pass removes what rounding left in the first.
    for (int pass = 0; pass < 2; ++pass) orthonormalise(block);
    transpose(block, found_columns_.rows().columns(rank_, kStep));
    rank_ += kStep;
    left_over_ -= squares(product(held_out(), block).rows());
    return left_over_ / variance_;
  }

  Basis finish() const {
    Block directions(rank_, width_);
    std::copy_n(found_[0], rank_ * width_, directions[0]);
    // A Hadamard transform evens out the coordinates, which then quantise with less error.
    const int64_t sets = rank_ / kStep;
    for (int64_t span = 1; span < kStep; span *= 2) {
      for (int64_t i = 0; i < rank_; ++i) {
        if (i / sets & span) continue;
        float *a = directions[i], *b = directions[i + span * sets];
        for (int64_t j = 0; j < width_; ++j) {
          const float sum = (a[j] + b[j]) * 0.70710678f, difference = (a[j] - b[j]) * 0.70710678f;
          a[j] = sum;
          b[j] = difference;
        }
      }
    }
    return {directions, leak(directions.rows())};
  }

 private:
  Rows held_out() const { return sample_.rows().slice(fitted_, kHeldOut); }

  Block product(Rows a, Rows b) const {
    Block result(a.count, b.count);
    parallel_ranges(b.count, kDenseNanoseconds * a.count * a.width, threads_,
                    [&](int64_t begin, int64_t end) {
                      kernels_.dense(Scan::kProduct, a, b.slice(begin, end - begin),
                                     result[0] + begin, b.count);
                    });
    return result;
  }

  double squares(Rows rows) const {
    double total = 0;
    for (int64_t i = 0; i < rows.count; ++i) {
      float* row = rows.slice(i, 1).data;
      total += kernels_.load(row, rows.width, false, row, rows.width);
    }
    return total;
  }

  void orthonormalise(Rows block) {
    for (int64_t i = 0; i < kStep; ++i) {
      // Where the sample has no direction left to give, this nudge supplies one.
      float* x = block.slice(i, 1).data;
      kernels_.load(x, width_, true, x, width_);
      for (int n = 0; n < 8; ++n) x[random_() % width_] += 1e-4f;
    }
    if (rank_) {
      const Block overlaps = product(block, found_.rows().slice(0, rank_));
      const Block inside = product(overlaps.rows(), found_columns_.rows().columns(0, rank_));
      for (int64_t j = 0; j < kStep * width_; ++j) block.data[j] -= inside[0][j];
    }
    int32_t earlier[kStep];
    float overlaps[kStep];
    for (int32_t i = 0; i < kStep; earlier[i] = i, ++i) {
      float* x = block.slice(i, 1).data;
      for (int pass = 0; pass < 2; ++pass) {
        kernels_.gather(Scan::kProduct, x, block, earlier, i, overlaps);
        for (int32_t j = 0; j < i; ++j) overlaps[j] = -overlaps[j];
        kernels_.accumulate(block, earlier, overlaps, i, x);
      }
      kernels_.load(x, width_, true, x, width_);
    }
  }

  // |P P' - I| in the Frobenius norm, from short sums so that its own rounding is small; and three
  // times the most that rounding can move P x, which enters both x . y and the two remainders.
  float leak(Rows directions) const {
    std::vector<double> excess(rank_ * rank_);
    for (int64_t begin = 0; begin < width_; begin += 256) {
      const Rows part = directions.columns(begin, std::min<int64_t>(256, width_ - begin));
      const Block sums = product(part, part);
      for (int64_t j = 0; j < rank_ * rank_; ++j) excess[j] += sums[0][j];
    }
    for (int64_t i = 0; i < rank_; ++i) excess[i * rank_ + i] -= 1;
    double total = 0;
    for (double value : excess) total += value * value;
    const double rounding = rank_ * 36.0 + 3 * (std::sqrt(rank_) + 1) * (width_ / 8.0 + 4);
    return static_cast<float>(std::sqrt(total) + rounding * 0x1p-24);
  }

  const Kernels& kernels_;
  const int threads_;
  const int64_t width_, fitted_;
  const Block sample_, sample_columns_, found_, found_columns_;
  int64_t rank_ = 0;
  double variance_, left_over_;
  std::minstd_rand random_;
};

}  // namespace

std::optional<Basis> fit_basis(const Kernels& kernels, int threads, Rows rows,
                               const float* centre) {
  // The fewer the rows, the more of a search is scoring, which a basis only adds to.
  const int64_t narrowing = rows.count < kLongRows ? 3 : 2;
  const int64_t steps = std::min(rows.width / narrowing, kMostDirections) / kStep;
  if (rows.count < kLeastBasisRows || steps < 2) return {};
  const double tolerated = rows.count >= kLongRows             ? kLongLeftOver
                           : rows.width >= 4 * kMostDirections ? kWideLeftOver
                                                               : kLeftOver;
  Fitter fitter(kernels, threads, rows, centre, steps * kStep);
  double share = 1;
  for (int64_t step = 1; step <= steps && share > kLeftOver; ++step) {
    const double before = std::exchange(share, std::max(fitter.extend(), 0.0));
    // Later steps seldom gain at a much better rate than this one did.
    if (!(share * std::pow(kBetterRate * share / before, steps - step) <= tolerated)) return {};
  }
  Basis basis = fitter.finish();
  if (!(basis.leak < kMostLeak)) return {};
  return basis;
}

}  // namespace reidsdk::cpu
