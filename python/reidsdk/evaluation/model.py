"""Scoring a model on a data set, from its files to its report."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reidsdk.calibration.thresholds import MIN_PEOPLE
from reidsdk.calibration.trained import without_trained
from reidsdk.datasets import Dataset, hold_out, read_dataset
from reidsdk.devices import core_device
from reidsdk.embedding import Embedder
from reidsdk.embedding.vectors import save_vectors
from reidsdk.errors import DatasetError
from reidsdk.evaluation.metrics import Protocol
from reidsdk.evaluation.page import Run, write_report
from reidsdk.evaluation.scoring import Trial, too_few_people
from reidsdk.evaluation.vectors import embed_test_split
from reidsdk.files import StrPath, check_suffix
from reidsdk.models.card import ModelCard
from reidsdk.progress import Progress
from reidsdk.ranking import Rerank


@dataclass(frozen=True)
class ModelScores:
    """`runs` holds plain cosine ranking, then each re-ranker.

    `trained` names the people who were left out because the model was trained on them, and
    `unreadable` maps the files that were left out to their errors.
    """

    card: ModelCard
    trial: Trial
    runs: tuple[Run, ...]
    trained: tuple[str, ...]
    unreadable: Mapping[Path, str]

    def summary(self) -> dict[str, Any]:
        """What was scored, and the scores as fractions from 0 to 1, as JSON values."""
        means = ("mean_ap", "mean_ap_trapezoid", "mean_inp")
        return {
            "dataset": self.trial.dataset.name,
            "model": self.card.name,
            "fingerprint": self.card.fingerprint,
            "precision": self.card.precision,
            "protocol": self.runs[0].report.protocol,
            "queries": len(self.trial.queries),
            "gallery": len(self.trial.gallery),
            "skipped": self.runs[0].report.skipped,
            "trained_people": len(self.trained),
            "results": [
                {"ranking": label, "cmc": report.cmc.tolist()}
                | {name: getattr(report, name) for name in means}
                for label, _, report in self.runs
            ],
        }


def score_model(
    data: Dataset | StrPath,
    embedder: Embedder,
    rerankers: Mapping[str, Rerank] | None = None,
    *,
    protocol: Protocol = "standard",
    distractors: bool = True,
    seed: int = 0,
    vectors: StrPath | None = None,
    report: StrPath | None = None,
    progress: Progress | None = None,
) -> ModelScores:
    """Scores a model on the people of a data set whom it was not trained on.

    Args:
        data: A data set, or its folder or CSV file. One with no test split is split by `seed`.
        embedder: The model. If it is on a GPU, so is the ranking.
        rerankers: More rankings to score, each under its label.
        protocol: "same-camera" keeps the matches from a query's own camera.
        distractors: Whether the gallery keeps the people whom no query asks for.
        vectors: An .npz file whose vectors are reused, or which is created for next time.
        report: An HTML page to write.
        progress: Called with the pictures done and their total, in each pass over them.

    Raises:
        DatasetError: Under nine people can be scored, once the training people are left out.
    """
    check_suffix(report, "a report", ".html", ".htm")
    check_suffix(vectors, "a file of vectors", ".npz")
    dataset = data if isinstance(data, Dataset) else read_dataset(data, seed=seed)
    dataset, trained = without_trained(embedder.card, dataset, progress)
    dataset = _test_split(dataset, distractors, seed)

    saved = vectors if vectors and Path(vectors).exists() else None
    found = embed_test_split(embedder, dataset, saved=saved, progress=progress)
    if vectors and not saved:
        save_vectors(vectors, embedder.card, [found])

    trial = Trial.of(dataset, found, protocol, embedder.threads, core_device(embedder.device))
    cosine = Run("cosine", None, trial.score())
    ranks = zip(trial.dataset.query, cosine.report.first_match, strict=True)
    scored = replace(trial.dataset, query=tuple(crop for crop, rank in ranks if rank >= 0))
    if reason := too_few_people(scored, MIN_PEOPLE):
        raise DatasetError(f"{dataset.name}: {reason}")
    runs = (cosine, *(Run(name, how, trial.score(how)) for name, how in (rerankers or {}).items()))
    if report:
        write_report(report, trial, runs, embedder.card, len(trained))
    return ModelScores(embedder.card, trial, runs, trained, found.unreadable)


def _test_split(dataset: Dataset, distractors: bool, seed: int) -> Dataset:
    """The queries and gallery to score, under a name that says how they were chosen."""
    name = dataset.name
    if not dataset.query or name == "CUHK01":
        name += f", split by seed {seed}"
    if not dataset.query:
        dataset = hold_out(dataset.gallery or dataset.train, 1.0, seed=seed)
    if not distractors:
        name += ", without distractors"
        asked = {crop.person for crop in dataset.query}
        dataset = dataset.without({c.path for c in dataset.gallery if c.person not in asked})
    return replace(dataset, name=name)
