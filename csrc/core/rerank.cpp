#include "reidsdk/rerank.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "reidsdk/errors.h"

namespace reidsdk {
namespace {

void check_count(const char* name, int value, int least) {
  if (value >= least && value <= kMaxNeighbours) return;
  throw InputError(std::string(name) + " must be from " + std::to_string(least) + " to " +
                   std::to_string(kMaxNeighbours) + ", not " + std::to_string(value));
}

void check_weight(const char* name, double value) {
  if (value >= 0 && value <= 1) return;
  throw InputError(std::string(name) + " must be from 0 to 1, not " + std::to_string(value));
}

}  // namespace

void Mahalanobis::check() const {
  if (dimension < 1 || rank < 1 || rank > dimension || std::ssize(factor) / rank != dimension) {
    throw InputError(
        "a Mahalanobis factor is (dimension, rank) with 1 <= rank <= dimension, not (" +
        std::to_string(dimension) + ", " + std::to_string(rank) + ") with " +
        std::to_string(factor.size()) + " values");
  }
  if (!std::ranges::all_of(factor, [](float value) { return std::abs(value) <= 1e4f; })) {
    throw InputError("the Mahalanobis factor holds a NaN or a value beyond 1e4; fit it again");
  }
}

void End::check() const {
  check_count("t", t, 1);
  check_count("m", m, 0);
  check_count("c", c, 0);
  check_weight("end_weight", end_weight);
  if (m < (t - 1) * c) {
    throw InputError("m must be at least (t - 1) * c = " + std::to_string((t - 1) * c) + ", not " +
                     std::to_string(m));
  }
}

bool End::operator==(const End& other) const {
  const bool same_metric = mahalanobis == other.mahalanobis ||
                           (mahalanobis && other.mahalanobis && *mahalanobis == *other.mahalanobis);
  return t == other.t && m == other.m && c == other.c && end_weight == other.end_weight &&
         pool_queries == other.pool_queries && same_metric;
}

void KReciprocal::check() const {
  check_count("k1", k1, 1);
  check_count("k2", k2, 1);
  check_weight("original_weight", original_weight);
}

}  // namespace reidsdk
