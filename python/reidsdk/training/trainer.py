"""From a data set to a trained, scored network in a folder."""

import hashlib
import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import TypeAlias

import numpy as np

from reidsdk.calibration.trained import remember_pictures
from reidsdk.datasets import Audit, Dataset, audit
from reidsdk.datasets.dataset import JUNK
from reidsdk.embedding.images import read_image
from reidsdk.errors import DatasetError, InputError, ModelError
from reidsdk.files import StrPath
from reidsdk.models.named import MODELS
from reidsdk.progress import Progress
from reidsdk.training.checkpoint import MODEL_FILE, Checkpoint, Provenance, fingerprint
from reidsdk.training.loop import STATE_FILE, Epoch, Loop, State
from reidsdk.training.network import DualPyramidNetwork
from reidsdk.training.objective import Objective
from reidsdk.training.pictures import Pictures
from reidsdk.training.presets import DISTILLING, FINE_TUNING, PRESETS, preset_named
from reidsdk.training.processes import Processes, joined, seed
from reidsdk.training.settings import Preset, Recipe
from reidsdk.training.sources import Mixture, Source, content_of, trained_part
from reidsdk.training.start import check_fits, check_sound, take_over
from reidsdk.training.teacher import Teacher
from reidsdk.training.tuning import scored

Data: TypeAlias = StrPath | Source


class Watcher:
    """Hears how a run goes, in the first process. Override what is of interest."""

    def audited(self, report: Audit) -> None:
        """Every picture has been tried, and no training has begun."""

    def stage(self, description: str) -> AbstractContextManager[Progress | None]:
        """Surrounds a long step, and may give it a `(done, total)` callback."""
        return nullcontext()

    def epoch(self, values: Epoch) -> None:
        """An epoch has ended; `values` is its row of curves.csv."""


@dataclass(frozen=True)
class Outcome:
    """`checkpoint` is None if the time limit came first; the same call then resumes the run."""

    checkpoint: Checkpoint | None
    audit: Audit


def train(
    data: Data | Sequence[Data],
    folder: StrPath,
    preset: str | Preset | None = None,
    *,
    settings: Iterable[str] = (),
    start: StrPath = "imagenet",
    teacher: StrPath | Teacher | None = None,
    device: str | None = None,
    compiled: bool = False,
    time_limit: float = math.inf,
    save_every: float = 120,
    watcher: Watcher | None = None,
) -> Outcome:
    """Trains a network into a folder, or resumes the run that is there.

    Args:
        data: A data set's folder or CSV file, a `Source`, or several of these.
        folder: The run's.
        preset: By default a trained network gets the fine-tuning recipe, and a new one is "starter"
            with a teacher and "starter-alone" without.
        settings: Changes to it, such as "epochs=20".
        start: "imagenet", whose weights timm downloads, "scratch", or a model to fine-tune: a name
            such as "starter", a run's folder, a checkpoint or an exported model.
        teacher: Any of those models, any other that `Embedder` opens, or the name of a preset to
            train first. With one, pictures need no labels.
        device: By default, a GPU if there is one.
        compiled: Uses `torch.compile`.
        time_limit, save_every: Seconds until it stops, and between saves of its state.
        watcher: Hears how the run goes.

    Raises:
        InputError: The data or the settings are bad.
        ModelError: `folder` holds a run with other settings or pictures.
    """
    if not time_limit >= 0:
        raise InputError(f"the time limit is {time_limit}; give a time from 0 up")
    deadline = time.monotonic() + time_limit
    origin = str(start) if start in ("imagenet", "scratch") else Checkpoint.load(start)
    chosen = _choose(preset, origin, teacher is not None).changed(settings)
    if isinstance(origin, Checkpoint):
        check_fits(chosen.architecture, origin.network.architecture)
    listed = [data] if isinstance(data, str | os.PathLike | Source) else data
    sources = [each if isinstance(each, Source) else Source(each) for each in listed]
    mixture = Mixture.read(sources, chosen.recipe.seed, taught=teacher is not None)
    with joined(device) as processes:
        watcher = watcher if watcher and processes.rank == 0 else Watcher()
        first_trained = isinstance(teacher, str) and teacher in PRESETS and teacher not in MODELS
        follow = teacher if isinstance(teacher, Teacher) else None
        if isinstance(teacher, str | os.PathLike) and not first_trained:
            follow = Teacher.open(teacher, processes.device, chosen.recipe.hints > 0)
        with watcher.stage("Checking pictures") as progress:
            report = audit(mixture.dataset, read_image, progress=progress)
        watcher.audited(report)
        job = _Job(mixture, report.usable, processes, watcher, compiled, deadline, save_every)
        if first_trained:
            # The teacher must not see the people whom the student is scored on.
            split = [f"seed={chosen.recipe.seed}", f"held_out={chosen.recipe.held_out}"]
            its_origin = "scratch" if origin == "scratch" else "imagenet"
            its_preset = PRESETS[str(teacher)].changed(split)
            trained = job.run(Path(folder, "teacher"), its_preset, its_origin, None)
            if trained is None:
                return Outcome(None, report)
            follow = Teacher.of(trained, processes.device)
        return Outcome(job.run(Path(folder), chosen, origin, follow), report)


def _choose(preset: str | Preset | None, origin: str | Checkpoint, taught: bool) -> Preset:
    if preset is None and isinstance(origin, Checkpoint):
        return Preset(origin.network.architecture, DISTILLING if taught else FINE_TUNING)
    if isinstance(preset, Preset):
        return preset
    return preset_named(preset or ("starter" if taught else "starter-alone"))


@dataclass(frozen=True)
class _Job:
    """What a teacher's run and its student's have in common."""

    mixture: Mixture
    dataset: Dataset
    processes: Processes
    watcher: Watcher
    compiled: bool
    deadline: float
    save_every: float

    def run(
        self, folder: Path, preset: Preset, origin: str | Checkpoint, teacher: Teacher | None
    ) -> Checkpoint | None:
        recipe, processes = preset.recipe, self.processes
        part = trained_part(self.dataset, recipe.held_out, recipe.seed)
        people = len({crop.person for crop in part.train} - {JUNK})
        if people < 2 and not teacher:
            raise DatasetError(
                f"{self.mixture.sources[0].path}: training needs two people or more, and it has "
                f"{people} to train on; give a folder with a subfolder for each person, or a CSV "
                "of path and person"
            )
        first = processes.rank == 0
        found = None
        if first:  # A run's identity takes a read of every picture.
            run = _identity(preset, part, origin, teacher) | {"shares": self.mixture.shares}
            found = _found(folder, run)
        state = processes.from_first(found)
        if not isinstance(state, State):
            return state

        seed(processes.device, recipe.seed)
        fetch = origin == "imagenet" and not state.curves
        network = DualPyramidNetwork(preset.architecture, pretrained=fetch)
        widths = (teacher.dimension, teacher.channels) if teacher else ()
        objective = Objective(network, recipe, people, *widths)
        folder.mkdir(parents=True, exist_ok=True)
        with self.watcher.stage("Loading pictures") as progress:
            shape = preset.architecture
            pictures = Pictures.load(part.train, shape, processes.device, folder, progress)
        if isinstance(origin, Checkpoint) and not state.curves:
            with self.watcher.stage("Meeting the people"):
                take_over(objective.to(processes.device), origin.network, pictures, teacher)

        weights = None
        if shares := self.mixture.shares:
            origins = np.array([self.mixture.origins[crop.path] for crop in part.train])
            weights = np.array(shares)[origins] / np.bincount(origins)[origins]
        loop = Loop(objective, pictures, processes, state, teacher, weights, self.compiled)
        with self.watcher.stage(f"Training {folder}") as progress:
            if not loop.run(folder, self.deadline, self.save_every, progress, self.watcher.epoch):
                return None
        if processes.count > 1:  # batch-norm statistics differ a little between processes
            network = processes.from_first(network.cpu()).to(processes.device)
        check_sound(network, pictures, recipe)
        taught = [
            each.provenance for each in (origin, teacher) if each and not isinstance(each, str)
        ]
        checkpoint = Checkpoint(network.eval(), self._provenance(recipe, taught))
        if first:
            seen = remember_pictures([crop.path for crop in part.train])
            seen = reduce(or_, (each.trained_on for each in taught), seen)
            checkpoint = Checkpoint(network, replace(checkpoint.provenance, trained_on=seen))
            checkpoint = scored(checkpoint, self.dataset, part, self.watcher.stage)
            checkpoint.save(folder / MODEL_FILE)
        return checkpoint

    def _provenance(self, recipe: Recipe, taught: list[Provenance]) -> Provenance:
        """A model inherits the data and terms of those that it started from or followed."""
        sources = self.mixture.sources
        first = next((each for each in sources if each.labelled), None)

        def listed(texts: list[str]) -> str:
            return "; ".join(dict.fromkeys(filter(None, "; ".join(texts).split("; "))))

        return Provenance(
            training_data=listed([*(each.training_data for each in taught), self.dataset.name]),
            terms=listed([*(each.terms for each in taught), *(each.terms for each in sources)]),
            source=str(Path(first.path).resolve()) if first else "",
            layout=first.layout if first else None,
            seed=recipe.seed,
            held_out=recipe.held_out,
        )


def _identity(
    preset: Preset, part: Dataset, origin: str | Checkpoint, teacher: Teacher | None
) -> dict[str, object]:
    """All that decides a run's result, as JSON values. The data may move, but not change."""
    listing = repr([(crop.person, crop.path.name) for crop in part.train]).encode()
    return {
        **asdict(preset.architecture),
        **asdict(preset.recipe),
        "branches": list(preset.architecture.branches),
        "pictures": f"{len(part.train)} ({hashlib.sha256(listing).hexdigest()[:12]})",
        "content": content_of(part.train),
        "start": origin if isinstance(origin, str) else fingerprint(origin.network),
        "teacher": teacher.fingerprint if teacher else None,
    }


def _found(folder: Path, run: Mapping[str, object]) -> State | Checkpoint:
    """The finished run that the folder holds, or the state to go on from."""
    state = State.read(folder, run)
    if not (folder / MODEL_FILE).exists():
        return state
    if not state.curves:
        raise ModelError(f"{folder}: holds a model without its {STATE_FILE}; choose another folder")
    return Checkpoint.load(folder)
