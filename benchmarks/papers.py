"""Trains and scores both papers' networks, the ablations and the starter, on a GPU.

    python benchmarks/papers.py MARKET CUHK01 --runs runs

One call works for `--minutes` and prints what is finished. Repeat it until it exits with 0.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reidsdk.datasets import Crop, Dataset, read_dataset
from reidsdk.evaluation.scoring import Trial
from reidsdk.files import replacing
from reidsdk.ranking import END, Mahalanobis, Rerank
from reidsdk.training import Checkpoint, DualPyramidNetwork, Watcher, choose_end, train
from reidsdk.training.presets import ABLATIONS
from reidsdk.training.processes import choose_device
from reidsdk.training.sources import trained_part
from reidsdk.training.tuning import fit_metric, trial_of

SPLITS = (0, 1, 2)
HELD_OUT = 0.115  # 100 of CUHK01's 871 training people, as many as are tested
DISTRACTOR = 0

# By method: Rank-1, 5, 10, 20 and mAP.
Scores = dict[str, list[float]]


def figures(trial: Trial, rerank: Rerank = None) -> list[float]:
    report = trial.score(rerank)
    return [*report.cmc[[0, 4, 9, 19]].tolist(), report.mean_ap]


def with_gallery(trial: Trial, keep: Callable[[Crop], bool]) -> Trial:
    gallery = trial.dataset.gallery
    rows = [row for row, crop in enumerate(gallery) if keep(crop)]
    dataset = replace(trial.dataset, gallery=tuple(gallery[row] for row in rows))
    return replace(trial, dataset=dataset, gallery=trial.gallery[rows])


def market_scores(trial: Trial) -> Scores:
    """The standard protocol, and the variant that the dual-pyramid paper seems to have used."""
    people = with_gallery(trial, lambda crop: int(crop.person) != DISTRACTOR)
    return {
        "cosine": figures(trial),
        "END(3, 8, 2)": figures(trial, END(3, 8, 2)),
        "no distractors, same camera kept": figures(replace(people, protocol="same-camera")),
    }


def cuhk01_scores(network: DualPyramidNetwork, dataset: Dataset, seed: int) -> Scores:
    """Each stage of the re-ranking paper, with settings chosen on held-out training people."""
    part = trained_part(dataset, HELD_OUT, seed)
    held, trial = trial_of(network, part), trial_of(network, dataset)
    metric: Mahalanobis = fit_metric(network, part.train)
    alone, fused = choose_end(held), choose_end(held, metric)
    print(f"split {seed}: alone {alone}, fused {fused}", file=sys.stderr)
    single = with_gallery(trial, lambda crop: crop.path.stem.endswith("3"))
    return {
        "cosine": figures(trial),
        "END": figures(trial, alone),
        "Mahalanobis": figures(trial, replace(fused, end_weight=0.0)),
        "fusion": figures(trial, fused),
        "cosine, one picture a person": figures(single),
    }


@dataclass
class Experiments:
    """Each method gives its scores, or None if the time ran out."""

    market: Path
    cuhk01: Path
    runs: Path
    deadline: float
    ablation_epochs: int
    compiled: bool = False
    settings: Sequence[str] = ()
    watcher: Watcher = field(default_factory=Watcher)

    def trained(
        self, data: Path, name: str, preset: str | None, *settings: str, **options: Any
    ) -> Checkpoint | None:
        checkpoint = train(
            data,
            self.runs / name,
            preset,
            settings=[*settings, *self.settings],
            time_limit=max(0, self.deadline - time.monotonic()),
            watcher=self.watcher,
            **options,
        ).checkpoint
        if checkpoint:
            checkpoint.network.to(choose_device(None))
        return checkpoint

    def on_market(self, preset: str) -> Scores | None:
        teacher = self.runs / "paper" if preset == "market" else None
        found = self.trained(self.market, preset, preset, teacher=teacher, compiled=self.compiled)
        return found and market_scores(trial_of(found.network, read_dataset(self.market)))

    def ablation(self, preset: str) -> Scores | None:
        epochs = f"epochs={self.ablation_epochs}"
        found = self.trained(self.market, f"ablation-{preset}", preset, epochs)
        if found is None:
            return None
        scores = found.provenance.accuracy
        return {"cosine": [scores["rank1"], np.nan, np.nan, np.nan, scores["mean_ap"]]}

    def untouched(self, seed: int) -> Scores:
        network = Checkpoint.load(self.runs / "market").network.to(choose_device(None))
        return {"cosine": figures(trial_of(network, read_dataset(self.cuhk01, seed=seed)))}

    def on_cuhk01(self, name: str, seed: int) -> Scores | None:
        tuned = name == "fine-tuned"
        found = self.trained(
            self.cuhk01,
            f"{name}-{seed}",
            None if tuned else name,
            f"seed={seed}",
            f"held_out={HELD_OUT}",
            start=self.runs / "market" if tuned else "imagenet",
        )
        return found and cuhk01_scores(found.network, read_dataset(self.cuhk01, seed=seed), seed)

    def jobs(self) -> dict[str, Callable[[], Scores | None]]:
        """In an order in which each finds the runs that it starts from. `.N` marks a split."""
        return {
            "paper": partial(self.on_market, "paper"),
            "market": partial(self.on_market, "market"),
            **{f"untouched.{seed}": partial(self.untouched, seed) for seed in SPLITS},
            **{
                f"{name}.{seed}": partial(self.on_cuhk01, name, seed)
                for name in ("fine-tuned", "densenet-end")
                for seed in SPLITS
            },
            **{f"ablation-{name}": partial(self.ablation, name) for name in ("paper", *ABLATIONS)},
            "paper-as-published": partial(self.on_market, "paper-as-published"),
        }

    def finish(self, name: str) -> bool:
        """Works on one job unless its scores are on disk, and says whether they are now."""
        path = self.runs / f"{name}.json"
        if not path.exists() and time.monotonic() < self.deadline:
            scores = self.jobs()[name]()
            if scores:
                with replacing(path) as partial_file:
                    partial_file.write_text(json.dumps(scores))
        return path.exists()


def print_table(runs: Path) -> None:
    rows: dict[tuple[str, str], list[list[float]]] = {}
    for path in sorted(runs.glob("*.json")):
        for method, values in json.loads(path.read_text()).items():
            rows.setdefault((path.name.partition(".")[0], method), []).append(values)
    print(f"{'':64}Rank-1     5    10    20   mAP  splits")
    for (name, method), splits in rows.items():
        means = "".join(f"{100 * value:6.1f}" for value in np.mean(splits, axis=0))
        print(f"{name:32}{method:32}{means.replace('nan', '   ')}{len(splits):8}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("market", type=Path)
    parser.add_argument("cuhk01", type=Path)
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--minutes", type=float, default=8, help="stop training by this time")
    parser.add_argument("--only", nargs="+", default=["*"], help="jobs, as paper or 'ablation-*'")
    parser.add_argument("--ablation-epochs", type=int, default=4)
    parser.add_argument("--compile", action="store_true", help="torch.compile for the long runs")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    given = parser.parse_args()
    deadline = time.monotonic() + 60 * given.minutes
    experiments = Experiments(
        given.market,
        given.cuhk01,
        given.runs,
        deadline,
        given.ablation_epochs,
        given.compile,
        given.set,
    )
    names = [name for name in experiments.jobs() if any(fnmatch(name, o) for o in given.only)]
    if not names:
        parser.error(f"--only matches none of {', '.join(experiments.jobs())}")
    finished = all(experiments.finish(name) for name in names)
    print_table(given.runs)
    sys.exit(0 if finished else "Out of time; the same command goes on from here.")


if __name__ == "__main__":
    main()
