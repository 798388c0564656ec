// rerank="auto", which looks only at a query's shortlist: its kShortlist nearest rows. With r(x)
// the distance from x to its 16th nearest of those, x gives each y no farther than that
//     w(x, y) = 12 max(0, 1 - d(x, y) / ((r(x) + r(y)) / 2))^2
// and itself 1. Scaled to add up to 1, these are the chances of one step of a walk. x~ is the mean
// of the vectors that two steps reach, at unit length, and
//     D(q, g) = (1 - s) d(q, g) + s min(d(q~, g~), d(q, g))
// where the share s falls from 0.9 to 0 as the rows round q cease to have close partners. The row
// nearest to q drops the second term, so it stays first. Rows beyond the shortlist keep d(q, g), so
// they stay behind it. Only ratios of distances are used, which keeps a model's scale of scores out
// of it. docs/maths.md says how the constants were chosen.
#include <array>

#include "core/ranking.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace reidsdk {
namespace {

constexpr float kPull = 12;
constexpr float kMostShare = 0.9f;
// Typical values of (a row's nearest distance) / (its radius), with and without a partner.
constexpr float kPartnered = 0.55f, kAlone = 0.70f;
// More than rounding can take from d(q~, g~), so that no other row ties with the nearest.
constexpr float kMargin = 1e-5f;
constexpr int64_t kBlockQueries = 1536;  // whose shortlists are held at once
constexpr int64_t kBandRows = 24;        // of the triangle of products; a multiple of every tile

// The walk within one shortlist at a time, on the host. The query is the point after the last row.
class Walk {
 public:
  Walk(const Collection& collection, int64_t count)
      : kernels_(collection.kernels),
        collection_(collection),
        count_(count),
        stride_(round_up(count, cpu::kPanel) + cpu::kPanel),  // not a power of two, for the cache
        width_(collection.rows().width),
        memory_(
            allocate_result(((2 * count + 4) * width_ + (count + 2) * stride_) * sizeof(float))),
        points_{static_cast<float*>(memory_.get()), count + 1, width_, width_},
        once_(points_.slice(count + 1, count + 1)),
        twice_(once_.slice(count + 1, 2)),
        between_(twice_.slice(2, 0).data),
        nearest_(between_ + count * stride_),
        radii_(nearest_ + stride_),
        places_(stride_) {
    std::fill_n(between_, count * stride_, INFINITY);
  }

  // Writes D for a shortlist, given d. `query` is in host memory.
  void rerank(const float* query, std::span<const int32_t> rows, std::span<const float> plain,
              float* to) {
    collection_.device.fetch(collection_.rows(), rows, points_.data);
    std::copy_n(query, width_, points_.slice(count_, 1).data);
    measure();
    const int64_t near = std::min<int64_t>(cpu::kRadiusRank, count_);
    const float s = share(near);
    std::ranges::copy(plain, to);
    if (s == 0) return;

    steps_.clear();
    for (int32_t x = 0; x < count_; ++x) push_step(x, between_ + x * stride_, radii_[x]);
    push_step(static_cast<int32_t>(count_), plain.data(), plain[near - 1]);
    for (int64_t x = 0; x <= count_; ++x) step(x, points_, once_.slice(x, 1).data);

    float* const own = twice_.slice(1, 1).data;
    step(count_, once_, twice_.data);
    const float query_square = products_with_twice(twice_.data)[0];
    for (int64_t x = 0; x < count_; ++x) {
      float walked = 0;
      if (plain[x] > plain[0]) {
        step(x, once_, own);
        const auto [product, square] = products_with_twice(own);
        const float lengths = std::sqrt(square * query_square);
        walked = lengths > 0 ? cosine_distance(product / lengths) + kMargin : plain[x];
      }
      if (walked < plain[x]) to[x] = std::min(plain[x], (1 - s) * plain[x] + s * walked);
    }
  }

 private:
  // The distances between the rows, and each one's nearest and its radius.
  void measure() {
    for (int64_t first = 0; first < count_; first += kBandRows) {
      const int64_t end = std::min(first + kBandRows, count_);
      kernels_.dense(Scan::kProduct, points_.slice(first, end - first), points_.slice(0, end),
                     between_ + first * stride_, stride_);
      for (int64_t x = first; x < end; ++x) {
        float* const row = between_ + x * stride_;
        for (int64_t y = 0; y < end; ++y) row[y] = cosine_distance(row[y]);
        row[x] = INFINITY;
      }
      for (int64_t y = 0; y < first; ++y) {
        for (int64_t x = first; x < end; ++x) between_[y * stride_ + x] = between_[x * stride_ + y];
      }
    }
    kernels_.radii(between_, count_, stride_, nearest_, radii_);
  }

  // s, from the query's nearest rows.
  float share(int64_t near) const {
    float sum = 0;
    for (int64_t x = 0; x < near; ++x) sum += radii_[x] > 0 ? nearest_[x] / radii_[x] : 1;
    const float ratio = sum / static_cast<float>(near);
    return kMostShare * std::clamp((kAlone - ratio) / (kAlone - kPartnered), 0.f, 1.f);
  }

  // Appends the chances of one step from x.
  void push_step(int32_t x, const float* distances, float radius) {
    const int64_t start = steps_.starts.back();
    const int64_t found = kernels_.places_up_to(distances, count_, radius, places_.data());
    float total = 1;
    steps_.push(x, 1);
    for (const int32_t y : std::span(places_).first(found)) {
      const float reach = (radius + radii_[y]) / 2;
      if (distances[y] >= reach) continue;
      const float gap = 1 - distances[y] / reach;
      steps_.push(y, kPull * gap * gap);
      total += steps_.values.back();
    }
    for (float& chance : std::span(steps_.values).subspan(start)) chance /= total;
    steps_.close();
  }

  void step(int64_t x, Rows from, float* to) const {
    std::fill_n(to, width_, 0.f);
    kernels_.accumulate(from, steps_.rows_of(x).data(), steps_.values_of(x).data(),
                        std::ssize(steps_.rows_of(x)), to);
  }

  // With the query's two steps, and with itself.
  std::array<float, 2> products_with_twice(const float* x) const {
    const int32_t rows[] = {0, x != twice_.data};
    std::array<float, 2> products;
    kernels_.gather(Scan::kProduct, x, twice_, rows, 2, products.data());
    return products;
  }

  const cpu::Kernels& kernels_;
  const Collection& collection_;
  const int64_t count_, stride_, width_;
  const Buffer memory_;
  const Rows points_, once_, twice_;  // where no step, one and two lead: the last for q and one row
  float *const between_, *const nearest_, *const radii_;
  std::vector<int32_t> places_;
  Lists steps_;
};

class AutoRanking final : public Ranking {
 public:
  AutoRanking(const Collection& collection, Rows queries)
      : collection_(collection), cosine_(collection, queries) {}

  void distances(int64_t first, int64_t count, float* to) const override {
    cosine_.distances(first, count, to);
    for (int64_t done = 0; done < count; done += kBlockQueries) {
      const Shortlists lists = shortlists(first + done, std::min(kBlockQueries, count - done));
      for (int64_t j = 0; j < std::ssize(lists.rows); ++j) {
        to[(done + j / lists.k) * collection_.rows().count + lists.rows[j]] = lists.reranked[j];
      }
    }
  }

  void top_k(const Selection& selection, const Deliver& deliver) const override {
    const int64_t queries = cosine_.scan.queries.count;
    for (int64_t first = 0; first < queries; first += kBlockQueries) {
      const int64_t count = std::min(kBlockQueries, queries - first);
      const Shortlists lists = shortlists(first, count);
      std::vector<std::vector<Place>> places(count);
      std::vector<int32_t> wanting;  // the queries whose results go on beyond their shortlist
      for (int32_t i = 0; i < count; ++i) {
        for (int64_t j = i * lists.k; j < (i + 1) * lists.k; ++j) {
          if (!selection.allowed.has(lists.rows[j]) || !selection.passes(lists.distances[j]))
            continue;
          places[i].emplace_back(lists.reranked[j], lists.rows[j]);
        }
        selection.keep_best(places[i]);
        if (std::ssize(places[i]) < selection.k && lists.k < collection_.live_count &&
            selection.passes(lists.distances_of(i).back())) {
          wanting.push_back(i);
        }
      }
      Nearest best(count, selection.k);
      if (!wanting.empty()) {
        // The shortlist's rows or groups come first by either distance, so the rest follow them.
        const ScanOfSome scan(collection_.device, cosine_.scan.of_queries(first, count), wanting);
        select(collection_.device, scan, selection, [&](int64_t at, auto rows, auto distances) {
          for (int64_t j = 0; j < std::ssize(rows); ++j) {
            std::vector<Place>& own = places[wanting[at + j / selection.k]];
            if (j % selection.k >= std::ssize(own)) own.emplace_back(distances[j], rows[j]);
          }
        });
      }
      for (int64_t i = 0; i < count; ++i) best.set(i, places[i]);
      deliver(first, best.rows, best.distances);
    }
  }

 private:
  struct Shortlists : Nearest {
    std::vector<float> reranked;
  };

  Shortlists shortlists(int64_t first, int64_t count) const {
    const Rows queries = cosine_.scan.queries.slice(first, count);
    Shortlists lists{collection_.nearest(queries, Auto::kShortlist), {}};
    lists.reranked.resize(lists.rows.size());
    std::vector<float> on_host(count * queries.width);
    collection_.device.store(queries, queries.width, on_host.data());
    const double nanoseconds = cpu::kDenseNanoseconds * lists.k * lists.k * queries.width;
    parallel_ranges(count, nanoseconds, collection_.threads, [&](int64_t begin, int64_t end) {
      Walk walk(collection_, lists.k);
      for (int64_t i = begin; i < end; ++i) {
        walk.rerank(&on_host[i * queries.width], lists.rows_of(i), lists.distances_of(i),
                    &lists.reranked[i * lists.k]);
      }
    });
    return lists;
  }

  const Collection& collection_;
  const ScanRanking cosine_;
};

}  // namespace

std::unique_ptr<Ranking> rank_by_auto(const Collection& collection, Rows queries) {
  return std::make_unique<AutoRanking>(collection, queries);
}

}  // namespace reidsdk
