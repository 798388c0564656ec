"""Crops decoded once and held near the device, and the order in which they are trained on."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reidsdk.chunks import chunks, slices
from reidsdk.datasets import Crop
from reidsdk.datasets.dataset import JUNK
from reidsdk.embedding.images import load_crops
from reidsdk.progress import Progress
from reidsdk.threads import map_ahead
from reidsdk.training.network import DualPyramidNetwork
from reidsdk.training.settings import Architecture, Recipe

NOBODY = -1
"""The person of a crop that has no label."""


class Batch(NamedTuple):
    """uint8 (N, H, W, 3) crops and their people; a teacher's (N, D) vectors and (N, C, h, w) maps.

    What no teacher gives is (N, 0).
    """

    crops: Tensor
    people: Tensor
    wanted: Tensor
    maps: Tensor


def read_batches(
    crops: Sequence[Crop], architecture: Architecture, progress: Progress | None = None
) -> Iterator[NDArray[np.uint8]]:
    """The crops at the network's size, in order, decoded on a few threads."""

    def read(some: Sequence[Crop]) -> NDArray[np.uint8]:
        return load_crops([crop.path for crop in some], architecture.height, architecture.width)

    threads = min(torch.get_num_threads(), 4)
    for rows in slices(len(crops), 256):
        yield np.concatenate(list(map_ahead(read, chunks(crops[rows], 32), threads)))
        if progress:
            progress(rows.stop, len(crops))


@torch.no_grad()
def embed(network: DualPyramidNetwork, batches: Iterable[NDArray[np.uint8] | Tensor]) -> Tensor:
    """The network's unit vectors, on the host, for batches of uint8 crops."""
    device = network.mean.device
    size = 256 if device.type == "cuda" else 16
    network.eval()
    pieces = (piece for batch in batches for piece in torch.split(torch.as_tensor(batch), size))
    return torch.cat([network(piece.to(device)).cpu() for piece in pieces])


def embed_crops(
    network: DualPyramidNetwork, crops: Sequence[Crop], progress: Progress | None = None
) -> NDArray[np.float32]:
    """The network's unit vectors for crops on disk."""
    return embed(network, read_batches(crops, network.architecture, progress)).numpy()


class Pictures:
    """uint8 (N, H, W, 3) `crops`, and `people`, each one's person as a number from 0 or NOBODY."""

    def __init__(self, crops: Tensor, people: NDArray[np.int64], device: torch.device) -> None:
        self.crops = crops
        self.people = people
        self._device = device

    @classmethod
    def load(
        cls,
        crops: Sequence[Crop],
        architecture: Architecture,
        device: torch.device,
        scratch: Path,
        progress: Progress | None = None,
    ) -> "Pictures":
        """Decodes onto the GPU if a third of its free memory is enough.

        Otherwise the crops go to a nameless file in `scratch`, of which the system keeps in memory
        as much as fits.
        """
        shape = (len(crops), architecture.height, architecture.width, 3)
        batches = read_batches(crops, architecture, progress)
        if device.type == "cuda" and math.prod(shape) * 3 < torch.cuda.mem_get_info(device)[0]:
            pixels = torch.cat([torch.from_numpy(batch).to(device) for batch in batches])
        else:
            with tempfile.TemporaryFile(dir=scratch) as file:
                for batch in batches:
                    file.write(batch.data)
                file.flush()
                pixels = torch.from_numpy(np.memmap(file, np.uint8, "r+", shape=shape))
        names = sorted({crop.person for crop in crops} - {JUNK})
        numbers = {name: number for number, name in enumerate(names)}
        people = np.array([numbers.get(crop.person, NOBODY) for crop in crops])
        return cls(pixels, people, device)

    def batches(self, order: Iterable[NDArray[np.int64]]) -> Iterator[Batch]:
        """The crops and people of each array of rows, on the device. Never waits for a GPU."""
        for rows in order:
            chosen = torch.from_numpy(rows)
            crops = self.crops[self._sent(chosen) if self.crops.is_cuda else chosen]
            people = self._sent(torch.from_numpy(self.people[rows]))
            nothing = torch.empty(len(rows), 0, device=self._device)
            yield Batch(self._sent(crops), people, nothing, nothing)

    def _sent(self, tensor: Tensor) -> Tensor:
        if tensor.device == self._device:
            return tensor
        return tensor.pin_memory().to(self._device, non_blocking=True)


def epoch_order(
    people: NDArray[np.int64],
    recipe: Recipe,
    processes: int,
    random: np.random.Generator,
    weights: NDArray[np.float64] | None = None,
) -> NDArray[np.int64]:
    """Rows of `people` as (steps, processes, batch_size): each one at least once a repeat.

    A person's pictures come in groups of `pictures_per_person`. Some come twice, to fill a
    person's last group and the last step. `recipe.epoch_pictures` cuts or repeats the order.
    With `weights`, groups are drawn so that each row is seen in proportion to its weight.
    """
    size = recipe.pictures_per_person
    # Rows with no label are grouped as if they were one person's, within each source.
    labels = people if weights is None else np.where(people < 0, -1 - _ranks(weights), people)
    rows = np.argsort(labels, kind="stable")
    by_person = np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)
    groups = np.concatenate(
        [
            np.resize(random.permutation(own), (math.ceil(len(own) / size), size))
            for _ in range(recipe.repeats)
            for own in by_person
        ]
    )
    step = processes * recipe.batch_size
    steps = math.ceil((recipe.epoch_pictures or groups.size) / step)
    if weights is not None:
        odds = (weights / np.bincount(groups.flat))[groups].sum(1)
        # Evenly spaced draws give each group its expected count, to within one.
        count = steps * step // size
        draws = (np.arange(count) + random.random()) / count * odds.sum()
        groups = groups[np.searchsorted(odds.cumsum()[:-1], draws)]
    return np.resize(random.permutation(groups), (steps, processes, recipe.batch_size))


def _ranks(values: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.unique(values, return_inverse=True)[1]
