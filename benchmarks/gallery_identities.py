"""`Identities` with its default settings and no labels, on a video and on a site of three cameras.

python benchmarks/gallery_identities.py --pets PETS09-S2L1 --ward WARD

PETS09-S2L1 is a folder as MOTChallenge gives it. Its true tracks are cut into short pieces, which
`Identities` must join again. In WARD a track is one person's pictures from one camera.
"""

import argparse
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.optimize import linear_sum_assignment

from reidsdk import Embedder, Gallery, Identities, ModelCard

FRAME_RATE = 7
# The ground truth gives a person who comes back a new track. These joins are model-labelled.
SAME_PERSON = {19: 1, 13: 2, 11: 3, 12: 4, 9: 5, 10: 6, 14: 8, 15: 8, 18: 8}
Numbers = NDArray[np.int64]
Vectors = NDArray[np.float32]
Frame = tuple[int, float, Numbers]
"""A camera, a time, and the rows that it saw then."""


def idf1(truth: Numbers, given: Numbers) -> float:
    """Ristani et al. 2016, with the boxes known to be right. A box given 0 counts as missed."""
    overlap = np.zeros((truth.max() + 1, given.max() + 1))
    np.add.at(overlap, (truth[given > 0], given[given > 0]), 1)
    agreed = overlap[linear_sum_assignment(overlap, maximize=True)].sum()
    return float(2 * agreed / (len(truth) + np.count_nonzero(given)))


def pair_f1(truth: Numbers, given: Numbers) -> float:
    """The F1 of the pairs of tracks that share an identity. A track given 0 pairs with none."""

    def pairs(*labels: Numbers) -> int:
        sizes = np.unique(np.column_stack(labels), axis=0, return_counts=True)[1]
        return int((sizes * (sizes - 1)).sum())

    decided = given > 0
    return 2 * pairs(truth[decided], given[decided]) / (pairs(truth) + pairs(given[decided]))


def join(
    card: ModelCard, frames: Iterable[Frame], tracks: Numbers, vectors: Vectors
) -> dict[str, Numbers]:
    """Each row's identity: as given then, as its track's last answer, and with later changes.

    The last two are what the gallery holds just before `close`, and after it.
    """
    live, last = np.zeros_like(tracks), np.zeros(tracks.max() + 1, np.int64)

    def stored() -> Numbers:
        people = np.zeros_like(last)
        for entry in sorted(gallery.entries(), key=lambda entry: entry.time):
            people[int(entry.track or 0)] = int(entry.person or 0)
        return people[tracks]

    with Gallery(":memory:", card, threads=1) as gallery:
        with Identities(gallery) as identities:
            for camera, when, rows in frames:
                answers = identities.observe(camera, tracks[rows], vectors[rows], when)
                live[rows] = [answer.identity or 0 for answer in answers]
                last[tracks[rows]] = np.where(live[rows], live[rows], last[tracks[rows]])
            running = stored()
        merged = np.array([identities.current(each) for each in last])
        answered = {"as given": live, "last answers": last[tracks], "with merges": merged[tracks]}
        return answered | {"running": running, "closed": stored()}


def count(given: Numbers) -> int:
    return len(set(given.tolist()) - {0})


def embed_video(embedder: Embedder, folder: Path, truth: NDArray[np.float64]) -> Vectors:
    vectors = np.empty((len(truth), embedder.card.dimension), np.float32)
    for number in np.unique(truth[:, 0]).astype(int):
        rows = truth[:, 0] == number
        boxes = truth[rows, 2:6] - (1, 1, 0, 0)  # MOT counts from 1.
        with Image.open(folder / "img1" / f"{number:06}.jpg") as frame:
            vectors[rows] = embedder.embed_boxes(frame, boxes, box_format="xywh").vectors
    return vectors


def pets(card: ModelCard, truth: NDArray[np.float64], vectors: Vectors) -> None:
    frames, tracks = truth[:, :2].astype(np.int64).T
    people = np.array([SAME_PERSON.get(track, track) for track in tracks.tolist()])
    age = frames - np.array([frames[tracks == track].min() for track in tracks])
    print("PETS09-S2L1: IDF1 against its 10 people, and people counted")
    for title, period in [("Uncut", 0), ("Pieces of 2 s", 2), ("Every other piece lost", 4)]:
        length = period * FRAME_RATE or 1000
        kept = age % length < (2 * FRAME_RATE if period else length)
        pieces = 1 + np.unique((1000 * tracks + age // length)[kept], return_inverse=True)[1]
        shown = [(1, n / FRAME_RATE, np.flatnonzero(frames[kept] == n)) for n in np.unique(frames)]
        start = time.process_time()
        results = {"not joined": pieces} | join(card, shown, pieces, vectors[kept])
        print(f"{title} ({(time.process_time() - start) / len(shown) * 1e3:.2f} ms a frame)")
        for name, given in results.items():
            print(f"  {name:<14}{idf1(people[kept], given):6.1%} {count(given):4}")


def ward(card: ModelCard, people: Numbers, cameras: Numbers, vectors: Vectors) -> None:
    """WARD has no times. Each camera sees one track at a time, in a random order of its own."""
    _, first, tracks = np.unique(100 * people + cameras, return_index=True, return_inverse=True)
    print(f"WARD: pair F1 of {len(first)} tracks, and people counted of {count(people)}")
    for seed in range(3):
        turn = np.random.default_rng(seed).permutation(len(first))[tracks]
        recordings = [
            (camera, step / FRAME_RATE, row[None])
            for camera in np.unique(cameras).tolist()
            for step, row in enumerate(
                np.flatnonzero(cameras == camera)[
                    np.argsort(turn[cameras == camera], kind="stable")
                ]
            )
        ]
        live = sorted(recordings, key=lambda frame: frame[1])
        for title, frames in [("live", live), ("one recording after another", recordings)]:
            results = join(card, frames, tracks, vectors)
            figures = (
                f"{name} {pair_f1(people[first], given[first]):.3f}, {count(given[first])}"
                for name, given in list(results.items())[1:]
            )
            print(f"  seed {seed}, {title + ':':<29}{'; '.join(figures)}")


def cached(folder: Path | None, name: str, embed: Callable[[], Vectors]) -> Vectors:
    if folder is None:
        return embed()
    if not (path := folder / f"{name}.npy").exists():
        np.save(path, embed())
    return np.asarray(np.load(path), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pets", type=Path)
    parser.add_argument("--ward", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the vectors")
    given = parser.parse_args()
    embedder = Embedder(given.model)
    card = embedder.card
    if given.pets:
        truth = np.loadtxt(given.pets / "gt" / "gt.txt", delimiter=",")
        truth = truth[truth[:, 6] > 0]  # The others are marked to be ignored.
        embed = partial(embed_video, embedder, given.pets, truth)
        pets(card, truth, cached(given.cache, f"pets-{card.fingerprint}", embed))
    if given.ward:
        paths = sorted(given.ward.glob("*.png"))
        people, cameras = np.array([(int(p.stem[:4]), int(p.stem[4:8])) for p in paths]).T
        vectors = cached(given.cache, f"ward-{card.fingerprint}", partial(embedder.embed, paths))
        ward(card, people, cameras, vectors)


if __name__ == "__main__":
    main()
