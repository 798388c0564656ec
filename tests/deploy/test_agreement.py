import numpy as np
import pytest

from reidsdk.deploy.agreement import compare
from reidsdk.errors import InputError


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


VECTORS = unit(np.random.default_rng(0).normal(1, 1, (40, 16)))


def test_figures_follow_their_definitions():
    noisy = unit(VECTORS + np.random.default_rng(1).normal(0, 0.1, VECTORS.shape))
    cosines = [a @ b for a, b in zip(VECTORS, noisy, strict=True)]
    apart = [1 - VECTORS[i] @ VECTORS[j] for i in range(40) for j in range(i)]
    before, after = (np.argsort(-each @ each.T)[:, 1:11] for each in (VECTORS, noisy))
    kept = np.mean([len(set(a) & set(b)) for a, b in zip(before, after, strict=True)]) / 10
    found = compare(VECTORS, noisy)
    assert (found.crops, found.worst) == (40, np.argmin(cosines))
    assert found.min_cosine == pytest.approx(min(cosines))
    assert found.loss == pytest.approx((1 - np.mean(cosines)) / np.mean(apart))
    assert found.neighbours_kept == pytest.approx(kept) and kept < 1


@pytest.mark.parametrize("factor", [np.nan, np.inf, 0, -1, 2])
def test_one_bad_row_fails_at_every_precision(factor):
    spoilt = VECTORS.copy()
    spoilt[7] *= factor
    assert compare(VECTORS, VECTORS).within("fp32")
    assert not any(map(compare(VECTORS, spoilt).within, ["fp32", "fp16", "int8"]))


def test_ties_and_single_crops_lose_no_neighbours():
    repeated = np.repeat(VECTORS[:2], 20, axis=0)
    noise = np.random.default_rng(2).normal(0, 1e-4, repeated.shape)
    assert compare(repeated, repeated + noise).neighbours_kept == 1
    assert compare(VECTORS[:1], VECTORS[:1]).neighbours_kept == 1


def test_other_shapes_are_refused():
    with pytest.raises(InputError, match=r"\(40, 16\) and \(39, 16\)"):
        compare(VECTORS, VECTORS[1:])
