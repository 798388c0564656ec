#include "core/fusion.h"

#include <string>

#include "core/collection.h"
#include "cpu/threads.h"
#include "reidsdk/end_terms.h"

namespace reidsdk {

Fusion::Fusion(const Device& device, const End& end, int64_t dimension) : device_(device) {
  end.check();
  if (!end.mahalanobis) return;
  const Mahalanobis& metric = *end.mahalanobis;
  metric.check();
  if (metric.dimension != dimension) {
    throw InputError("the Mahalanobis metric is for " + std::to_string(metric.dimension) +
                     " dimensions and the vectors have " + std::to_string(dimension) +
                     "; fit it on this model's vectors");
  }
  weight_ = static_cast<float>(end.end_weight);
  const int64_t width = round_up(dimension, kLanes), rank = round_up(metric.rank, kLanes);
  std::vector<float> factor(width * rank), transposed(width * rank);
  for (int64_t i = 0; i < dimension; ++i) {
    for (int64_t j = 0; j < metric.rank; ++j) {
      factor[i * rank + j] = transposed[j * width + i] = metric.factor[i * metric.rank + j];
    }
  }
  device.load({factor.data(), width, rank}, false, factor_.emplace(device, width, rank).rows());
  device.load({transposed.data(), rank, width}, false,
              transposed_.emplace(device, rank, width).rows());
}

Matrix Fusion::project(Rows rows) const {
  Matrix projected(device_, rows.count, transposed_->rows().count);
  device_.products(rows, transposed_->rows(), projected.rows());
  return projected;
}

std::vector<float> Fusion::weighted_squares(Rows projected) const {
  Lists squares = single_lists(row_range(0, projected.count));
  device_.list_products(projected, projected, squares);
  for (float& square : squares.values) square *= 1 - weight_;
  return std::move(squares.values);
}

std::vector<float> Fusion::row_bias(Rows rows) const {
  if (!has_metric() || !rows.count) return std::vector<float>(rows.count);
  return weighted_squares(project(rows).rows());
}

Fusion::Queries Fusion::queries(Rows queries, Rows means) const {
  const int64_t width = queries.width;
  Queries terms{Matrix(device_, queries.count, 2 * width), std::vector<float>(queries.count)};
  const Rows first = terms.vectors.rows().columns(0, width);
  const std::vector<int32_t> all = row_range(0, queries.count);
  const Lists halves = single_lists(all, weight_ / 2);
  device_.combine(means, halves, first, {});
  device_.combine(queries, halves, terms.vectors.rows().columns(width, width), {});
  if (has_metric()) {
    const Matrix projected = project(queries), mapped(device_, queries.count, width);
    device_.products(projected.rows(), factor_->rows(), mapped.rows());
    device_.combine(mapped.rows(), single_lists(all, 2 * (1 - weight_)), first,
                    {.accumulate = true});
    terms.bias = weighted_squares(projected.rows());
  }
  for (float& bias : terms.bias) bias += weight_;
  return terms;
}

namespace {

// `make` turns the vectors, of unit length, and their means into rows and biases.
template <class Make>
EndTerms host_terms(const End& end, Vectors vectors, Vectors means, Make make) {
  const int64_t count = vectors.rows, dimension = vectors.dimension;
  if (count != means.rows || dimension != means.dimension || dimension < 1) {
    throw InputError("each vector needs one mean of its own dimension");
  }
  const auto device = cpu_device(resolve_threads(0));
  const Fusion fusion(*device, end, dimension);
  const int64_t width = round_up(dimension, kLanes);
  Matrix joined(*device, count, 2 * width);
  load_checked(*device, vectors, true, joined.rows().columns(0, width), "row");
  device->load(means, false, joined.rows().columns(width, width));

  Fusion::Queries made = make(fusion, std::move(joined), width);
  EndTerms terms{new_array<float>(count, 2 * dimension), std::move(made.bias)};
  for (int64_t i = 0; i < count; ++i) {
    const float* row = made.vectors.rows().slice(i, 1).data;
    std::copy_n(row + width, dimension, std::copy_n(row, dimension, terms.vectors[i].begin()));
  }
  return terms;
}

}  // namespace

EndTerms end_rows(const End& end, Vectors rows, Vectors means) {
  return host_terms(end, rows, means, [](const Fusion& fusion, Matrix joined, int64_t width) {
    std::vector<float> bias = fusion.row_bias(joined.rows().columns(0, width));
    return Fusion::Queries{std::move(joined), std::move(bias)};
  });
}

EndTerms end_queries(const End& end, Vectors queries, Vectors means) {
  return host_terms(end, queries, means, [](const Fusion& fusion, Matrix joined, int64_t width) {
    return fusion.queries(joined.rows().columns(0, width), joined.rows().columns(width, width));
  });
}

}  // namespace reidsdk
