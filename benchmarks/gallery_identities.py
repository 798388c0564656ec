"""Cuts the true tracks of PETS09-S2L1 into short pieces, and has `Identities` join them again.

python benchmarks/gallery_identities.py vtest.avi gt.txt CUHK01

The threshold is fitted on the training people of another data set, which the model must not have
been trained on. Nothing is fitted on PETS.
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from reidsdk import Embedder, Gallery, Identities, ModelCard
from reidsdk.datasets import read_dataset
from reidsdk.gallery import measure_scores

FRAME_RATE = 7
# The ground truth gives a person who comes back a new track. These joins are model-labelled.
SAME_PERSON = {19: 1, 13: 2, 11: 3, 12: 4, 9: 5, 10: 6, 14: 8, 15: 8, 18: 8}
Numbers = NDArray[np.int64]


def embed(embedder: Embedder, video: Path, truth: NDArray[np.float64]) -> NDArray[np.float32]:
    vectors = np.empty((len(truth), embedder.card.dimension), np.float32)
    frames = cv2.VideoCapture(str(video))
    for number in range(1, int(truth[:, 0].max()) + 1):
        rows = truth[:, 0] == number
        boxes = truth[rows, 2:6] - (1, 1, 0, 0)  # MOT counts from 1.
        found = embedder.embed_boxes(frames.read()[1], boxes, color="bgr", box_format="xywh")
        vectors[rows] = found.vectors
    return vectors


def idf1(truth: Numbers, given: Numbers) -> float:
    """Ristani et al. 2016, with the boxes known to be right. A box given 0 counts as missed."""
    overlap = np.zeros((truth.max() + 1, given.max() + 1))
    np.add.at(overlap, (truth[given > 0], given[given > 0]), 1)
    agreed = overlap[linear_sum_assignment(overlap, maximize=True)].sum()
    return float(2 * agreed / (len(truth) + np.count_nonzero(given)))


def join(
    card: ModelCard,
    threshold: float,
    frames: Numbers,
    pieces: Numbers,
    vectors: NDArray[np.float32],
) -> tuple[Numbers, Numbers]:
    """Each box's identity as given at the time, and as its piece's last answer has it."""
    live, last = np.zeros_like(pieces), np.zeros(pieces.max() + 1, np.int64)
    with Gallery(":memory:", card) as gallery, Identities(gallery, threshold) as identities:
        for frame in np.unique(frames):
            rows = frames == frame
            answers = identities.observe("view 1", pieces[rows], vectors[rows], frame / FRAME_RATE)
            live[rows] = last[pieces[rows]] = [answer.identity or 0 for answer in answers]
    return live, last[pieces]


def report(
    card: ModelCard, threshold: float, truth: NDArray[np.float64], vectors: NDArray[np.float32]
) -> None:
    frames, tracks = truth[:, :2].astype(np.int64).T
    people = np.array([SAME_PERSON.get(track, track) for track in tracks.tolist()])
    age = frames - np.array([frames[tracks == track].min() for track in tracks])

    def line(name: str, rows: NDArray[np.bool_], given: Numbers) -> None:
        scores = (f"{idf1(each[rows], given):6.1%}" for each in (people, tracks))
        print(f"  {name:<32}{'  '.join(scores)}  {len(set(given.tolist()) - {0}):4}")

    print(
        f"Threshold {threshold:.3f}. IDF1 against 10 people, and against 19 tracks; people counted"
    )
    line("The uncut tracks", age >= 0, tracks)
    for title, period in [("Pieces of 2 s", 2), ("Pieces of 2 s, with 2 s lost between", 4)]:
        rows = age % (period * FRAME_RATE) < 2 * FRAME_RATE
        names = 1000 * tracks[rows] + age[rows] // (period * FRAME_RATE)
        pieces = 1 + np.unique(names, return_inverse=True)[1]
        start = time.perf_counter()
        live, settled = join(card, threshold, frames[rows], pieces, vectors[rows])
        print(f"{title} ({(time.perf_counter() - start) / frames.max() * 1e3:.2f} ms a frame)")
        line("No joining", rows, pieces)
        line("Identities, settled", rows, settled)
        line("Identities, live", rows, live)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("tracks", type=Path)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--also", type=float, nargs="+", default=[], help="other thresholds")
    given = parser.parse_args()
    embedder = Embedder(given.model)
    crops = read_dataset(given.calibration).train
    scores = measure_scores(
        embedder.embed([crop.path for crop in crops]),
        [crop.person for crop in crops],
        cameras=[crop.camera for crop in crops],
        gallery_size=100,
        pooled=True,
    )
    truth = np.loadtxt(given.tracks, delimiter=",")
    truth = truth[truth[:, 6] > 0]  # The others are marked to be ignored.
    vectors = embed(embedder, given.video, truth)
    for threshold in (scores.threshold(0.01).similarity, *given.also):
        report(embedder.card, threshold, truth, vectors)


if __name__ == "__main__":
    main()
