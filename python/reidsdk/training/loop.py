"""The epochs of one run: order, steps, validation, curves, and the state that resumes it."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reidsdk.chunks import chunks
from reidsdk.errors import InputError, ModelError
from reidsdk.files import write_whole
from reidsdk.progress import Progress
from reidsdk.training.checkpoint import read_tensors, write_tensors
from reidsdk.training.objective import TERMS, Objective, mixed_precision
from reidsdk.training.pictures import Pictures, epoch_order
from reidsdk.training.processes import Processes, seed
from reidsdk.training.settings import Architecture, Recipe
from reidsdk.training.step import Step, learning_rate
from reidsdk.training.teacher import Teacher

STATE_FILE = "resume.safetensors"
CURVES_FILE = "curves.csv"

Epoch = dict[str, float]


@dataclass(frozen=True)
class State:
    """A run between two epochs. `run` holds everything that must match for it to be resumed."""

    run: Mapping[str, Any]
    curves: list[Epoch]
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, folder: Path, run: Mapping[str, Any]) -> "State":
        """The folder's saved state, or that of a run yet to start."""
        path = folder / STATE_FILE
        if not path.exists():
            return cls(run, [], {})
        tensors, values = read_tensors(path)
        # A run from before a setting existed has that setting's default.
        saved = {**run, **asdict(Architecture()), **asdict(Recipe()), **values.get("run", {})}
        if changed := [name for name in run if saved[name] != run[name]]:
            listed = "; ".join(f"{name} {saved[name]}, now {run[name]}" for name in changed)
            raise ModelError(f"{folder}: holds another run ({listed}); choose another folder")
        return cls(run, values["curves"], tensors)

    def part(self, name: str) -> dict[str, Tensor]:
        """The tensors of the `objective`, the `optimizer` or the `best` network."""
        return {
            key.removeprefix(f"{name}."): tensor
            for key, tensor in self.tensors.items()
            if key.startswith(f"{name}.")
        }


class Loop:
    """Trains an objective's network, from `state` on. `weights` say how often to show each row.

    Every random choice of an epoch follows from the seed, the epoch and the process, so no
    generator is saved and a resumed run equals an unbroken one.
    """

    def __init__(
        self,
        objective: Objective,
        pictures: Pictures,
        processes: Processes,
        state: State,
        teacher: Teacher | None = None,
        weights: NDArray[np.float64] | None = None,
        compiled: bool = False,
    ) -> None:
        self._objective, self._pictures, self._processes = objective, pictures, processes
        self._run, self.curves, self._best = state.run, list(state.curves), state.part("best")
        if state.curves:
            objective.load_state_dict(state.part("objective"))
        self._teacher, self._weights = teacher, weights
        objective.to(device=processes.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._step = Step(objective, processes, compiled)
        self._step.restore(state.part("optimizer"))

        recipe = objective.recipe
        rows = np.random.default_rng(recipe.seed).permutation(len(pictures.people))
        self._aside, self._rows = np.split(rows, [math.ceil(recipe.validation * len(rows))])

    def run(
        self,
        folder: Path,
        deadline: float,
        save_every: float,
        progress: Progress | None,
        on_epoch: Callable[[Epoch], None],
    ) -> bool:
        """Trains until the last epoch, or until another would end after `deadline`.

        Returns whether the run is finished; if so, the network holds the weights to keep.
        """
        epochs, saved = self._objective.recipe.epochs, time.monotonic()
        while len(self.curves) < epochs:
            epoch = self._epoch(progress)
            self.curves.append(epoch)
            now, finished = time.monotonic(), len(self.curves) == epochs
            late = not finished and self._processes.from_first(now + epoch["seconds"] > deadline)
            if self._processes.rank == 0:
                self._write_curves(folder)
                if late or finished or now - saved >= save_every:
                    self._save(folder)
                    saved = time.monotonic()
            on_epoch(epoch)
            if late:
                return False
        if self._best:
            self._objective.network.load_state_dict(self._best)
        return True

    def _epoch(self, progress: Progress | None) -> Epoch:
        recipe, processes, number = self._objective.recipe, self._processes, len(self.curves)
        started = time.monotonic()
        random = np.random.default_rng([recipe.seed, number])
        weights = None if self._weights is None else self._weights[self._rows]
        people = self._pictures.people[self._rows]
        order = epoch_order(people, recipe, processes.count, random, weights)
        seed(processes.device, int(random.integers(2**31)) + processes.rank)
        steps, batches = len(order), self._pictures.batches(self._rows[order[:, processes.rank]])
        if self._teacher:
            steps, batches = steps * recipe.reuse, self._teacher.lessons(batches, recipe)
        sums = torch.zeros(len(TERMS), device=processes.device)
        self._objective.train()
        for step, batch in enumerate(batches):
            rate = learning_rate(recipe, number + step / steps)
            sums += self._step(batch, rate)
            if progress:
                progress(number * steps + step + 1, recipe.epochs * steps)

        terms = dict(zip(TERMS, processes.mean(sums / steps).tolist(), strict=True))
        if not math.isfinite(terms["loss"]):
            raise InputError(
                f"the loss became {terms['loss']} in epoch {number + 1}; train again with a "
                f"learning_rate below {recipe.learning_rate}"
            )
        if len(self._aside):
            terms["validation"] = self._validation_loss(self._aside)
            if all(terms["validation"] < epoch["validation"] for epoch in self.curves):
                kept = self._objective.network.state_dict()
                self._best = {name: tensor.clone() for name, tensor in kept.items()}
        seconds = time.monotonic() - started
        speed = {"seconds": seconds, "pictures_per_second": steps * order[0].size / seconds}
        return {"epoch": number + 1, **terms, "learning_rate": rate, **speed}

    @torch.no_grad()
    def _validation_loss(self, rows: NDArray[np.int64]) -> float:
        objective, total = self._objective.eval(), 0.0
        for crops, people, *_ in self._pictures.batches(chunks(rows, objective.recipe.batch_size)):
            with mixed_precision(crops.device):
                features = objective.network.features(crops.permute(0, 3, 1, 2).float())
            total += objective.identity(features.float(), people)[0].item() * len(people)
        return total / len(rows)

    def _save(self, folder: Path) -> None:
        parts = {
            "objective": self._objective.state_dict(),
            "optimizer": self._step.state(),
            "best": self._best,
        }
        tensors = {f"{part}.{name}": parts[part][name] for part in parts for name in parts[part]}
        write_tensors(folder / STATE_FILE, tensors, {"run": self._run, "curves": self.curves})

    def _write_curves(self, folder: Path) -> None:
        names = list(self.curves[-1])  # A run begun by an earlier release lacks some terms.
        rows = [names, *([f"{row.get(name, 0):.6g}" for name in names] for row in self.curves)]
        text = "".join(",".join(row) + "\r\n" for row in rows)
        write_whole(folder / CURVES_FILE, text.encode(), personal=False)
