#include "reidsdk/index.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "bindings/dlpack.h"
#include "bindings/gil.h"
#include "reidsdk/end_terms.h"
#include "reidsdk/evaluate.h"

namespace reidsdk::bindings {
namespace {

using std::int64_t;

template <class Value>
using Numpy = py::array_t<Value, py::array::c_style>;

// Vectors in a contiguous float32 NumPy matrix, or in any DLPack array.
class Borrowed {
 public:
  explicit Borrowed(py::handle array) {
    if (!Numpy<float>::check_(array)) {
      vectors_ = held_.emplace(array).vectors();
      return;
    }
    const auto matrix = py::reinterpret_borrow<Numpy<float>>(array);
    if (matrix.ndim() != 2) throw InputError("vectors must have two axes");
    vectors_ = {matrix.data(), matrix.shape(0), matrix.shape(1)};
  }
  operator Vectors() const { return vectors_; }

 private:
  std::optional<DeviceArray> held_;
  Vectors vectors_;
};

template <class Value>
std::span<const Value> span_of(const Numpy<Value>& array) {
  return {array.data(), static_cast<std::size_t>(array.size())};
}

template <class Value>
Numpy<Value> to_numpy(const Array<Value>& array) {
  if (array.rows * array.columns < 4096) {
    return Numpy<Value>({array.rows, array.columns}, array.values.get());
  }
  using Owner = decltype(array.values);
  const py::capsule owner(new Owner(array.values), [](void* p) { delete static_cast<Owner*>(p); });
  return Numpy<Value>({array.rows, array.columns}, array.values.get(), owner);
}

template <class Call>
auto released(Call call) {
  WithoutGil released;
  return call();
}

// Python holds every kind of re-ranking as this one class.
struct Settings {
  Rerank rerank;
};

const Rerank& rerank_of(const Settings* settings) {
  static const Rerank kNone;
  return settings ? settings->rerank : kNone;
}

void bind_settings(py::module_& module) {
  const auto terms = [](auto make) {
    return [make](const Settings& settings, py::handle vectors, py::handle means) {
      const Borrowed own(vectors), around(means);
      const EndTerms made =
          released([&] { return make(std::get<End>(settings.rerank), own, around); });
      return py::make_tuple(to_numpy(made.vectors),
                            Numpy<float>(made.bias.size(), made.bias.data()));
    };
  };
  py::class_<Settings>(module, "Rerank")
      .def_static("auto", [] { return Settings{Auto{}}; })
      .def_static("end",
                  [](int t, int m, int c, const std::optional<Numpy<float>>& factor,
                     double end_weight, bool pool_queries) {
                    End end{t, m, c, nullptr, end_weight, pool_queries};
                    end.check();
                    if (factor) {
                      const auto values = span_of(*factor);
                      end.mahalanobis = std::make_shared<Mahalanobis>(Mahalanobis{
                          {values.begin(), values.end()}, factor->shape(0), factor->shape(1)});
                      end.mahalanobis->check();
                    }
                    return Settings{end};
                  })
      .def_static("k_reciprocal",
                  [](int k1, int k2, double original_weight) {
                    const KReciprocal settings{k1, k2, original_weight};
                    settings.check();
                    return Settings{settings};
                  })
      .def("row_terms", terms(end_rows))
      .def("query_terms", terms(end_queries));
}

py::tuple search(const Index& index, py::handle array, int64_t k, const Settings* settings,
                 const std::optional<Numpy<bool>>& mask, std::optional<double> threshold,
                 const std::optional<Numpy<std::int32_t>>& groups) {
  const Borrowed queries(array);
  const auto allow = mask ? std::optional(span_of(*mask)) : std::nullopt;
  const SearchOptions options{threshold, groups ? std::optional(span_of(*groups)) : std::nullopt};
  const Matches found =
      released([&] { return index.search(queries, k, rerank_of(settings), allow, options); });
  return py::make_tuple(to_numpy(found.indices), to_numpy(found.distances),
                        to_numpy(found.similarities));
}

// A row a query: its first match, its two average precisions and its inverse negative penalty.
Numpy<double> scores(const Index& index, const Numpy<int64_t>& people,
                     const Numpy<int64_t>& cameras, py::handle array,
                     const Numpy<int64_t>& query_people, const Numpy<int64_t>& query_cameras,
                     const Settings* settings) {
  const Borrowed queries(array);
  const Labels truth{span_of(people), span_of(cameras)};
  const Labels asked{span_of(query_people), span_of(query_cameras)};
  const auto scored =
      released([&] { return evaluate(index, truth, queries, asked, rerank_of(settings)); });
  Numpy<double> table({static_cast<py::ssize_t>(scored.size()), py::ssize_t{4}});
  double* to = table.mutable_data();
  for (const QueryScore& score : scored) {
    *to++ = static_cast<double>(score.first_match);
    *to++ = score.average_precision;
    *to++ = score.trapezoid_precision;
    *to++ = score.inverse_negative_penalty;
  }
  return table;
}

}  // namespace

void bind_index(py::module_& module) {
  bind_settings(module);
  module.attr("AUTO_SHORTLIST") = Auto::kShortlist;
  py::class_<Index>(module, "Index")
      .def(py::init([](int64_t dimension, bool euclidean, int gpu, int threads) {
        return Index(dimension, {euclidean ? Metric::kEuclidean : Metric::kCosine, gpu, threads});
      }))
      .def_property_readonly("dimension", &Index::dimension)
      .def_property_readonly("size", &Index::size)
      .def_property_readonly("rows", &Index::rows)
      .def("add",
           [](Index& index, py::handle array) {
             const Borrowed vectors(array);
             return released([&] { return index.add(vectors); });
           })
      .def("restore_rows",
           [](Index& index, py::handle array) {
             const Borrowed stored(array);
             released([&] { index.restore_rows(stored); });
           })
      .def("reserve", &Index::reserve, py::call_guard<WithoutGil>())
      .def("remove",
           [](Index& index, const Numpy<int64_t>& rows) {
             released([&] { index.remove(span_of(rows)); });
           })
      .def("vectors",
           [](const Index& index, const Numpy<int64_t>& rows) {
             return to_numpy(released([&] { return index.vectors(span_of(rows)); }));
           })
      .def("prepare",
           [](const Index& index, const Settings* settings) {
             released([&] { index.prepare(rerank_of(settings)); });
           })
      .def("search", search, py::arg("queries"), py::arg("k"), py::arg("rerank"), py::arg("allow"),
           py::arg("threshold") = py::none(), py::arg("groups") = py::none())
      .def("distances",
           [](const Index& index, py::handle array, const Settings* settings) {
             const Borrowed queries(array);
             return to_numpy(
                 released([&] { return index.distances(queries, rerank_of(settings)); }));
           })
      .def("scores", scores)
      .def("graph",
           [](const Index& index) { return to_numpy(released([&] { return index.graph(); })); })
      .def("restore_graph", [](Index& index, const Numpy<std::int32_t>& lists) {
        const int64_t rows = lists.shape(0), columns = lists.shape(1);
        released([&] { index.restore_graph(lists.data(), rows, columns); });
      });
}

}  // namespace reidsdk::bindings
