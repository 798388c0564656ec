"""Scoring tracks against a MOTChallenge sequence's published boxes."""

import configparser
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from reidsdk.video.boxes import overlaps

Boxes = dict[int, NDArray[np.floating]]
"""A track's box in each of its frames."""

_MATCH = 0.5
_CLEARLY = 0.7  # the visible share, where the truth gives one
# MOT16's pedestrians, and the riders, static people, distractors and reflections that it forgives.
_PEOPLE = (1, 2, 7, 8, 12)


class Scores(NamedTuple):
    """`shown` counts, for each track, its boxes on each published track."""

    found: int
    visible: int
    purity: float
    idf1: float
    shown: list[Counter[int]]


class Truth:
    """`rows` are frame from 0, track, left, top, right, bottom, whether it counts, visibility."""

    def __init__(self, folder: Path) -> None:
        (settings := configparser.ConfigParser()).read(folder / "seqinfo.ini")
        self.rate, self.length, width, height = (
            settings.getint("Sequence", name)
            for name in ("frameRate", "seqLength", "imWidth", "imHeight")
        )
        rows = np.loadtxt(folder / "gt/gt.txt", delimiter=",")
        if rows.shape[1] == 9:
            rows = rows[np.isin(rows[:, 7], _PEOPLE)]
        visible = rows[:, 8] if rows.shape[1] == 9 else np.ones(len(rows))
        corner = rows[:, 2:4] - 1
        boxes = np.hstack([corner, corner + rows[:, 4:6]]).clip(0, (width, height) * 2)
        self.rows = np.column_stack([rows[:, 0] - 1, rows[:, 1], boxes, rows[:, 6] > 0, visible])

    def score(self, tracks: Sequence[Boxes]) -> Scores:
        """Someone is found if they are most of some track. IDF1 is that of Ristani et al. 2016."""
        frames = defaultdict(list)
        for number, track in enumerate(tracks):
            for frame, box in track.items():
                frames[frame].append((number, *box))
        counted = self.rows[self.rows[:, 6] > 0]
        together = np.zeros((int(self.rows[:, 1].max()) + 1, len(tracks)))
        shown: list[Counter[int]] = [Counter() for _ in tracks]
        given = 0
        for frame, listed in frames.items():
            truth, ours = self.rows[self.rows[:, 0] == frame], np.array(listed, float)
            overlap = overlaps(truth[:, 2:6], ours[:, 1:])
            overlap[overlap < _MATCH] = 0
            kept = np.ones(len(ours), bool)
            for row, column in zip(*linear_sum_assignment(overlap, maximize=True), strict=True):
                if overlap[row, column] and truth[row, 6]:
                    shown[int(ours[column, 0])][int(truth[row, 1])] += 1
                elif overlap[row, column]:
                    kept[column] = False
            rows, columns = np.nonzero(overlap * truth[:, 6:7] * kept)
            together[truth[rows, 1].astype(int), ours[columns, 0].astype(int)] += 1
            given += kept.sum()
        agreed = together[linear_sum_assignment(together, maximize=True)].sum()
        main = [each.most_common(1)[0] for each in shown if each]
        clear = Counter(counted[counted[:, 7] >= _CLEARLY, 1].astype(int).tolist())
        visible = {who for who, count in clear.items() if count >= self.rate}
        return Scores(
            found=len(visible & {who for who, _ in main}),
            visible=len(visible),
            purity=sum(count for _, count in main) / sum(each.total() for each in shown),
            idf1=2 * agreed / (len(counted) + given),
            shown=shown,
        )
