import numpy as np
import pytest

from reference import people_vectors, query_scores
from reidsdk import END, Index, KReciprocal, evaluate
from reidsdk.errors import InputError


def on_a_circle(*degrees):
    return np.c_[np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]


def test_a_ranking_worked_by_hand():
    # Own camera, junk, stranger, match, distractor, match.
    report = evaluate(
        on_a_circle(0, 0),
        on_a_circle(1, 2, 3, 4, 5, 6),
        query_ids=["a", "nobody"],
        gallery_ids=["a", "-1", "b", "a", "0000", "a"],
        query_cameras=[1, 1],
        gallery_cameras=["1", "2", "1", "2", "2", "3"],
    )
    assert report.cmc[:3].tolist() == [0, 1, 1]
    assert report.mean_ap == pytest.approx((1 / 2 + 2 / 4) / 2)
    assert report.mean_ap_trapezoid == pytest.approx(((0 + 1 / 2) / 2 + (1 / 3 + 2 / 4) / 2) / 2)
    assert report.mean_inp == pytest.approx(2 / 4)
    assert (report.skipped, report.protocol, report.first_match.tolist()) == (
        1,
        "standard",
        [1, -1],
    )


@pytest.mark.parametrize("rerank", [None, END(3, 8, 2), KReciprocal(), "auto"], ids=str)
@pytest.mark.parametrize("protocol", ["standard", "same-camera", "no-cameras"])
def test_scores_equal_those_of_sorted_rankings(device, rerank, protocol):
    rng = np.random.default_rng(0)
    vectors, people = people_vectors(rng, 70, 4, 6)
    vectors[200:240] = vectors[100:140]  # ties between different people
    cameras = rng.integers(0, 2, len(people))
    people[60::9] = -1
    given = {"query_cameras": cameras[:60], "gallery_cameras": cameras[60:], "protocol": protocol}
    report = evaluate(
        vectors[:60],
        vectors[60:],
        query_ids=people[:60],
        gallery_ids=people[60:],
        rerank=rerank,
        device=device,
        **({} if protocol == "no-cameras" else given),
    )

    kept = 60 + np.flatnonzero(people[60:] != -1)
    distances = Index(vectors[kept]).distances(vectors[:60], rerank)
    own = cameras if protocol == "standard" else [None] * 60
    scores = [
        query_scores(row, people[i], own[i], people[kept], cameras[kept])
        for i, row in enumerate(distances)
    ]
    scored = np.array([each for each in scores if each])
    assert report.first_match.tolist() == [each[0] if each else -1 for each in scores]
    np.testing.assert_allclose(report.cmc, [np.mean(scored[:, 0] <= r) for r in range(50)])
    np.testing.assert_allclose(
        [report.mean_ap, report.mean_ap_trapezoid, report.mean_inp], scored[:, 1:].mean(0)
    )
    assert (report.skipped, report.protocol) == (scores.count(None), protocol)


def test_an_index_can_be_the_gallery_and_is_left_unchanged():
    index = Index(on_a_circle(1, 2, 3))
    given = {"query_ids": [5], "gallery_ids": [-1, 6, 5]}
    with pytest.raises(InputError, match="junk"):
        evaluate(on_a_circle(0), index, **given)
    index.remove(0)
    assert evaluate(on_a_circle(0), index, **given).mean_ap == 0.5


def test_queries_in_several_blocks_score_as_they_do_alone():
    vectors, people = people_vectors(np.random.default_rng(1), 12_500, 4, 16, spread=0.4)
    gallery, ids = vectors[450:], people[450:]
    whole = evaluate(vectors[:450], gallery, query_ids=people[:450], gallery_ids=ids)
    last = evaluate(vectors[440:450], gallery, query_ids=people[440:450], gallery_ids=ids)
    np.testing.assert_array_equal(whole.average_precision[440:], last.average_precision)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"query_cameras": [1, 2], "gallery_cameras": [1, 2]}, 'protocol="same-camera"'),
        ({"query_cameras": [1, 2]}, "for both"),
        ({"query_cameras": [1, None], "gallery_cameras": [1, 2]}, "row 1 is None"),
        ({"query_ids": ["007", "008"]}, "same ids"),
        ({"query_ids": [7]}, "each of 2 rows"),
        ({"query_ids": [7, np.nan]}, "integers or text"),
        ({"protocol": "cuhk03"}, "'cuhk03'"),
    ],
)
def test_what_cannot_be_scored_is_explained(given, message):
    with pytest.raises(InputError, match=message):
        evaluate(np.eye(2), np.eye(2), **({"query_ids": [7, 8], "gallery_ids": [7, 8]} | given))


@pytest.mark.parametrize(
    ("asked", "held"), [("01", 1), ("1.0", 1), ("c1", 1), ("Door", "door"), ("door ", "door")]
)
@pytest.mark.parametrize("kind", ["ids", "cameras"])
def test_one_label_written_in_two_ways_is_refused(kind, asked, held):
    labels = {"query_ids": [5, 6], "gallery_ids": [5, 6]}
    labels |= {"query_cameras": ["a", "a"], "gallery_cameras": ["b", "b"]}
    assert evaluate(np.eye(2), np.eye(2), **labels).cmc[0] == 1
    labels[f"query_{kind}"][0], labels[f"gallery_{kind}"][0] = asked, held
    with pytest.raises(InputError, match=f"'{asked}' and the gallery's '{held}'"):
        evaluate(np.eye(2), np.eye(2), **labels)
