import numpy as np
import pytest

from reidsdk import END, Index, KReciprocal, Mahalanobis, ReidError, _core
from reidsdk.errors import DeviceError, ResourceError

GOOD = np.eye(4)


def spoilt(value):
    vectors = np.ones((5, 4))
    vectors[3] = value
    return vectors


@pytest.mark.parametrize("value", [np.nan, np.inf, 0, 1e300])
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_row_with_no_direction_is_named(device, value, metric):
    with pytest.raises(ValueError, match="row 3"):
        Index(spoilt(value), metric, device)
    with pytest.raises(ValueError, match="query 3"):
        Index(GOOD, metric, device).search(spoilt(value))


@pytest.mark.parametrize("scale", [1e-42, 1e38])
def test_the_cosine_takes_any_scale(device, scale):
    assert Index(GOOD * scale, device=device).search(GOOD[2] * scale, 1).similarities == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Index(), "vectors, or a dimension"),
        (lambda: Index([]), "dimensions, not 0"),
        (lambda: Index(dimension=70_000), "1 to 65536"),
        (lambda: Index(np.ones((2, 2, 2))), r"shape \(2, 2, 2\)"),
        (lambda: Index([[1, 2], [3]]), "cannot be read"),
        (lambda: Index([["a"]]), "must be numbers"),
        (lambda: Index(GOOD * 1j), "complex"),
        (lambda: Index(GOOD * 1e20, "euclidean"), "rescale"),
        (lambda: Index(GOOD, "manhattan"), "'manhattan'"),
        (lambda: Index(GOOD, device="gpu"), "'gpu'"),
        (lambda: Index(GOOD, threads=0), "threads"),
        (lambda: Index(GOOD, threads=2**29), "at most 1024"),
        (lambda: Index(GOOD).search(np.ones(5)), "5 dimensions and the index has 4"),
        (lambda: Index(GOOD).add(np.ones(5)), "5 dimensions and the index has 4"),
        (lambda: Index(GOOD).search(GOOD, 0), "k must be at least 1"),
        (lambda: Index(GOOD).search(GOOD, 2.5), "whole number"),
        (lambda: Index(GOOD).search(GOOD, rerank="end"), "rerank must be"),
        (lambda: Index(GOOD).search(GOOD, allow=[True]), "each of 4 rows"),
        (lambda: Index(GOOD).search(GOOD, allow=[-1]), "row -1"),
        (lambda: Index(GOOD).search(GOOD, threshold=np.nan), "a cosine from -1 to 1"),
        (lambda: Index(GOOD, "euclidean").search(GOOD, threshold=0), "is Euclidean"),
        (lambda: Index(GOOD).search(GOOD, groups=[1, 2]), "an integer for each of 4 rows"),
        (lambda: Index(GOOD).remove([True, False]), "row numbers"),
        (lambda: Index(GOOD).vectors(4), "no row 4"),
        (lambda: Index(GOOD, "euclidean").search(GOOD, rerank="auto"), "needs a cosine index"),
        (lambda: Index(GOOD).prepare(END(1, 1, 0, Mahalanobis(np.eye(3)))), "for 3 dimensions"),
        (lambda: END(0, 8), "t must be from 1"),
        (lambda: END(3, 3, 2), r"at least \(t - 1\) \* c = 4"),
        (lambda: END(3, 10**12), "m must be from 0 to 1024"),
        (lambda: END(3, 8, end_weight=np.nan), "end_weight"),
        (lambda: END(3, 8, mahalanobis=GOOD), "wrap a factor"),
        (lambda: END(3, 8, mahalanobis=Mahalanobis(GOOD * np.nan)), "NaN"),
        (lambda: KReciprocal(k2=0), "k2"),
        (lambda: KReciprocal(original_weight="0.3"), "original_weight"),
        (lambda: Mahalanobis.fit(GOOD, [1, 2, 3, 4]), "two pictures"),
        (lambda: Mahalanobis.fit(GOOD, [1, 1]), "each of 4 rows"),
        (lambda: Mahalanobis.fit(spoilt(np.nan), [1, 1, 2, 2, 2]), "row 3"),
        (lambda: Mahalanobis.fit(spoilt(1), [1, 1, 2, 2, 2]), "no farther apart"),
    ],
)
def test_a_bad_value_is_named(call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call()
    assert isinstance(caught.value, ReidError)


def test_a_row_cannot_be_removed_twice():
    index = Index(GOOD)
    index.remove(1)
    with pytest.raises(ValueError, match="row 1 has been removed"):
        index.remove([0, 1])
    assert len(index) == 3


def test_a_result_too_large_for_memory_is_refused():
    vectors = np.ones((2_000_000, 1), np.float32)
    index = Index(vectors)
    with pytest.raises(ResourceError, match=r"16000\.0 GB"):
        index.distances(vectors)
    with pytest.raises(ResourceError, match="is free"):
        index.search(vectors, len(vectors))


def test_a_missing_gpu_is_never_replaced_by_the_cpu():
    with pytest.raises(DeviceError, match="CUDA|GPU" if _core.cuda_built() else "nvcc"):
        Index(GOOD, device="cuda:99")
