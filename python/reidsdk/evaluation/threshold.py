"""Fitting a model's threshold on a data set, from its files to the model's card."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from reidsdk.calibration.cards import destination, store_threshold
from reidsdk.calibration.thresholds import (
    Scores,
    calibration_crops,
    check_rate,
    check_size,
    measure_scores,
)
from reidsdk.calibration.trained import without_trained
from reidsdk.datasets import Dataset, read_dataset
from reidsdk.devices import core_device
from reidsdk.embedding import Embedder
from reidsdk.errors import DatasetError
from reidsdk.evaluation.vectors import embed_paths
from reidsdk.files import StrPath, check_suffix
from reidsdk.models.card import Threshold
from reidsdk.progress import Progress
from reidsdk.reports.plot import plot_scores


@dataclass(frozen=True)
class FittedThreshold:
    """A threshold, the scores that it came from, and the `model` file that now holds it.

    `trained` names the people who were left out because the model was trained on them, and
    `unreadable` maps the files that were left out to their errors.
    """

    threshold: Threshold
    scores: Scores
    model: Path
    trained: tuple[str, ...]
    unreadable: Mapping[Path, str]


def fit_threshold(
    data: Dataset | StrPath,
    embedder: Embedder,
    *,
    gallery_size: int = 1000,
    false_match_rate: float = 0.01,
    pooled: bool = False,
    output: StrPath | None = None,
    plot: StrPath | None = None,
    vectors: StrPath | None = None,
    progress: Progress | None = None,
) -> FittedThreshold:
    """Fits the cosine that means "same person" on labelled crops, and stores it in the model.

    Args:
        data: A data set, or its folder or CSV file. Its test split is used, if it has one.
        embedder: The model. If it is on a GPU, so is the searching.
        gallery_size: How many entries the gallery will hold.
        false_match_rate: The share of searches for a stranger that may return a match.
        pooled: Fits it for tracks' mean vectors, in place of single crops.
        output: The model file to write. By default it is the embedder's own, or for a named
            model a copy in the current folder.
        plot: A PNG file in which to draw the scores.
        vectors: A file from `reidsdk embed`, to save embedding again.
        progress: Called with the pictures done and their total, in each pass over them.

    Raises:
        InputError: Too few people are left for the rate, once the training people are left out,
            or the model does not tell them apart. Nothing is written.
    """
    check_rate(false_match_rate)
    check_size(gallery_size)
    check_suffix(plot, "a plot", ".png")
    target = destination(embedder.path, output)
    dataset = data if isinstance(data, Dataset) else read_dataset(data)
    dataset, trained = without_trained(embedder.card, dataset, progress)
    crops = {crop.path: crop for crop in calibration_crops(dataset)}
    found = embed_paths(embedder, list(crops), saved=vectors, progress=progress)
    if found.unreadable and not found.paths:
        first = next(iter(found.unreadable.values()))
        raise DatasetError(f"{dataset.name}: no picture can be read; the first is {first}")

    # A second copy of a picture would be found at a cosine of 1, and pass for a second sighting.
    read = [crops[path] for path in found.paths]
    rows = list({(c.person, found.vectors[n].tobytes()): n for n, c in enumerate(read)}.values())
    scores = measure_scores(
        found.vectors[rows],
        [read[row].person for row in rows],
        cameras=[read[row].camera for row in rows],
        gallery_size=gallery_size,
        pooled=pooled,
        device=core_device(embedder.device),
        threads=embedder.threads,
        progress=progress,
    )
    threshold = scores.threshold(false_match_rate)
    if plot:
        plot_scores(plot, scores, threshold)
    store_threshold(embedder.path, threshold, target)
    return FittedThreshold(threshold, scores, target, trained, found.unreadable)
