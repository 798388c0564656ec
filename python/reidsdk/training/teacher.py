"""A model to follow, and the batches that carry its vectors."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from reidsdk.devices import gpu_number
from reidsdk.embedding import Embedder
from reidsdk.files import StrPath
from reidsdk.models.named import is_name
from reidsdk.training.augment import augment
from reidsdk.training.checkpoint import Checkpoint, Provenance, fingerprint
from reidsdk.training.hints import open_with_map
from reidsdk.training.objective import mixed_precision
from reidsdk.training.pictures import NOBODY, Batch
from reidsdk.training.settings import Recipe
from reidsdk.training.strangers import invent

# Batches that are described together, and then mixed and shown `reuse` times.
_BATCHES_A_LESSON = 32


@dataclass(frozen=True)
class Teacher:
    """`run` takes float (N, 3, *size) pixels in 0..255 to (N, dimension) vectors, and to maps.

    The maps are (N, channels, h, w) if the teacher gives hints, and otherwise (N, 0).
    """

    run: Callable[[Tensor], tuple[Tensor, Tensor]]
    size: tuple[int, int]
    dimension: int
    fingerprint: str
    provenance: Provenance
    channels: int = 0

    @classmethod
    def open(cls, model: StrPath, device: torch.device, hints: bool = False) -> "Teacher":
        """A run or checkpoint, or any model that `Embedder` opens. ONNX models can give `hints`."""
        path = Path(model)
        if path.suffix.lower() == ".safetensors" or (path.is_dir() and not is_name(model)):
            return cls.of(Checkpoint.load(model), device)
        on_gpu = str(device) if device.type == "cuda" else None
        embedder = Embedder(model, on_gpu, threads=torch.get_num_threads())
        card, with_map, channels = embedder.card, None, 0
        if hints and embedder.backend == "onnxruntime":
            with_map, channels = open_with_map(embedder.path, gpu_number(embedder.device))

        def run(pixels: Tensor) -> tuple[Tensor, Tensor]:
            crops = pixels.round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
            if not with_map:
                return _alone(torch.from_numpy(embedder.embed_crops(crops, color="rgb")).to(device))
            vectors, maps = (torch.from_numpy(each).to(device) for each in with_map(crops))
            return vectors, maps.to(torch.bfloat16, memory_format=torch.channels_last)

        size = card.height, card.width
        return cls(run, size, card.dimension, card.fingerprint, Provenance.of(card), channels)

    @classmethod
    def of(cls, checkpoint: Checkpoint, device: torch.device) -> "Teacher":
        """A network that PyTorch runs."""
        network, shape = checkpoint.network, checkpoint.network.architecture
        name = fingerprint(network)
        network.eval().to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        def run(pixels: Tensor) -> tuple[Tensor, Tensor]:
            with mixed_precision(device):
                return _alone(network.features(pixels))

        return cls(run, (shape.height, shape.width), network.dimension, name, checkpoint.provenance)

    @torch.no_grad()
    def describe(self, batch: Batch, recipe: Recipe) -> Batch:
        """The batch with some people made into strangers, and with this teacher's unit vectors."""
        pixels, strangers = invent(batch.crops.permute(0, 3, 1, 2).float(), recipe)
        if recipe.consistent:
            pixels = augment(pixels.permute(0, 2, 3, 1), recipe)
        # Over a run the student so learns the mean of a crop's vector and its mirror image's.
        pixels[::2] = pixels[::2].flip(3)
        wanted, maps = self.run(functional.interpolate(pixels, self.size, mode="bilinear"))
        return Batch(
            pixels.round_().byte().permute(0, 2, 3, 1).contiguous(),
            batch.people.masked_fill(strangers, NOBODY),
            functional.normalize(wanted.float()),
            maps,
        )

    def lessons(self, batches: Iterable[Batch], recipe: Recipe) -> Iterator[Batch]:
        """Each batch's crops `recipe.reuse` times, in new company, for one run of the teacher."""
        batches = iter(batches)
        while lesson := [self.describe(b, recipe) for b in islice(batches, _BATCHES_A_LESSON)]:
            columns = [torch.cat(each) for each in zip(*lesson, strict=True)]
            groups = torch.arange(len(columns[0]), device=columns[0].device)
            groups = groups.view(-1, recipe.pictures_per_person)
            for _ in range(recipe.reuse):
                for rows in groups[torch.randperm(len(groups))].view(len(lesson), -1):
                    yield Batch(*(each[rows] for each in columns))


def _alone(vectors: Tensor) -> tuple[Tensor, Tensor]:
    return vectors, vectors.new_empty(len(vectors), 0)
