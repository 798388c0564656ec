"""Fine-tuning on a site's crops with no labels, and checking on held-out people that it helped.

A guide model groups the crops into people. The network then learns those model-made labels, and
follows the guide's vectors with the cameras' casts projected out. The guide also describes made-up
strangers, which keeps the network from forgetting everybody who is not at the site.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from reidsdk.calibration.site import Site
from reidsdk.datasets import Crop, Dataset, hold_out
from reidsdk.embedding import Embedder, find_images
from reidsdk.errors import DatasetError
from reidsdk.evaluation.scoring import too_few_people
from reidsdk.evaluation.vectors import embed_paths
from reidsdk.files import StrPath
from reidsdk.gallery.entries import Entry, unlabelled
from reidsdk.gallery.indexing import Naming
from reidsdk.models.named import is_name
from reidsdk.people import group
from reidsdk.training.checkpoint import Checkpoint
from reidsdk.training.presets import ADAPTING
from reidsdk.training.processes import choose_device
from reidsdk.training.settings import Preset
from reidsdk.training.sources import Source
from reidsdk.training.teacher import Teacher
from reidsdk.training.trainer import Watcher, train
from reidsdk.training.tuning import trial_of

MOST_CROPS = 20_000
_MOST_CAMERA_FOLDERS = 64
_MOST_CASTS = 8
_HELD_OUT = 0.25
_FEWEST_HELD_OUT = 5
# The gain must be a point of mAP, and stand this many standard errors clear of none.
_LEAST_GAIN, _CONFIDENCE = 0.01, 1.5


@dataclass(frozen=True)
class Adaptation:
    """`before` and `after` are mAP on held-out people, as the guide model labelled them.

    They compare the two models, and are not their true accuracy. `checkpoint` is the adapted
    network if it showed a gain, and otherwise None. `after` is None if time ran out first.
    """

    checkpoint: Checkpoint | None
    before: float
    after: float | None
    people: int
    cameras: int
    unreadable: dict[Path, str]


def fine_tune(
    folder: Path,
    run: Path,
    start: StrPath,
    guide: StrPath | None,
    naming: Naming | None,
    settings: Iterable[str],
    device: str | None,
    time_limit: float = math.inf,
    watcher: Watcher | None = None,
) -> Adaptation:
    """Does `reidsdk.deploy.adapt`'s training in the folder `run`, or resumes it."""
    watcher, old = watcher or Watcher(), Checkpoint.load(start)
    # The starter has the terms of the package's other model, and would add them to a user's own.
    guide = guide or ("starter" if is_name(start) else start)
    paths = find_images(folder)
    paths = paths[:: max(math.ceil(len(paths) / MOST_CROPS), 1)]
    named = dict(zip(paths, _entries(folder, paths, naming), strict=True))
    with Embedder(guide) as embedder, watcher.stage("Finding the people") as progress:
        found = embed_paths(embedder, paths, progress=progress)
    if not found.paths:
        raise DatasetError(f"{folder}: holds no readable pictures")
    cameras, tracks = (
        [getattr(named[p], each) for p in found.paths] for each in ("camera", "track")
    )
    grouped = group(found.vectors, embedder, cameras, tracks)
    crops = list(map(Crop, found.paths, map(str, grouped.people.tolist()), cameras))
    data = _split(folder, crops)

    kept = {crop.path for crop in data.train}
    rows = [row for row, path in enumerate(found.paths) if path in kept]
    site = Site.fit(found.vectors[rows], [cameras[r] for r in rows], [tracks[r] for r in rows])
    teacher = _levelled(Teacher.open(guide, choose_device(device)), site)
    shape = old.network.architecture
    if teacher.dimension != old.network.dimension:
        shape = replace(shape, vector_width=teacher.dimension)
    new = train(
        Source(folder, name=f"{folder.resolve().name}, model-labelled", crops=data.train),
        run,
        Preset(shape, ADAPTING),
        settings=settings,
        start=start,
        teacher=teacher,
        device=device,
        time_limit=time_limit,
        watcher=watcher,
    ).checkpoint

    # Some of the trained people stay in the gallery, for the held-out ones to be confused with.
    others = data.train[:: math.ceil(len(data.train) / len(data.gallery))]
    test = Dataset(data.name, (), data.query, data.gallery + others)

    def precisions(checkpoint: Checkpoint) -> NDArray[np.float64]:
        with watcher.stage("Comparing") as progress:
            network = checkpoint.network.to(choose_device(device))
            each = trial_of(network, test, progress).score().average_precision
        people = np.array([crop.person for crop in test.query])
        return np.array([np.nanmean(each[people == person]) for person in np.unique(people)])

    before, after = precisions(old), precisions(new) if new else None
    counts = grouped.count, len(set(cameras) - {None}), found.unreadable
    if after is None:
        return Adaptation(None, float(before.mean()), None, *counts)
    gains = after - before
    clear = max(_LEAST_GAIN, _CONFIDENCE * gains.std(ddof=1) / len(gains) ** 0.5)
    better = new if gains.mean() >= clear else None
    return Adaptation(better, float(before.mean()), float(after.mean()), *counts)


def _entries(folder: Path, paths: list[Path], naming: Naming | None) -> list[Entry]:
    """With no naming, a few subfolders are taken for cameras. If they are not, no gain is lost."""
    parts = [path.relative_to(folder).parts for path in paths]
    if naming in (None, Naming()):
        tops = Counter(each[0] if len(each) > 1 else None for each in parts)
        by_folder = None not in tops and len(tops) <= _MOST_CAMERA_FOLDERS
        naming = Naming(("camera",) if by_folder else ())
    assert naming is not None
    blank = (unlabelled(str(path)) for path in paths)
    return [naming.label(entry, "/".join(own)) for entry, own in zip(blank, parts, strict=True)]


def _split(folder: Path, crops: list[Crop]) -> Dataset:
    try:
        data = hold_out(crops, _HELD_OUT)
        reason = too_few_people(data, _FEWEST_HELD_OUT)
    except DatasetError as error:
        reason = str(error)
    if reason:
        raise DatasetError(
            f"{folder}: adapting needs about {_FEWEST_HELD_OUT / _HELD_OUT:.0f} people who were "
            f"each seen more than once, to hold a quarter out and check the result ({reason})"
        )
    return data


def _levelled(teacher: Teacher, site: Site) -> Teacher:
    """The teacher, blind to the site's mean and to the directions in which its cameras differ."""
    mean = torch.from_numpy(site.mean)
    _, sizes, directions = torch.linalg.svd(torch.from_numpy(site.casts) - mean, False)
    directions = directions[sizes > 1e-3][:_MOST_CASTS]

    def run(pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        vectors, maps = teacher.run(pixels)
        vectors = functional.normalize(vectors.float()).cpu() - mean
        return (vectors - vectors @ directions.T @ directions).to(pixels.device), maps

    return replace(teacher, run=run)
