"""The losses, and the weights that exist only during training."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reidsdk.training.augment import augment, blend
from reidsdk.training.network import DualPyramidNetwork
from reidsdk.training.settings import Recipe

TERMS = ("loss", "identity", "triplet", "distillation", "accuracy")

_TRIPLET_SHARPNESS = 16.0
_TEMPERATURE = 0.1


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on the GPUs that have it (Ampere and later), and float32 elsewhere."""
    enabled = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    # A CUDA graph must record the casts, so they cannot come from a cache.
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def batch_hard_triplet(vectors: Tensor, people: Tensor) -> Tensor:
    """Soft-margin loss on each unit vector's least alike match and most alike stranger."""
    cosines = vectors @ vectors.T
    same = people[:, None] == people
    match = cosines.masked_fill(~same, 1).amin(1)
    stranger = cosines.masked_fill(same, -1).amax(1)
    return functional.softplus(_TRIPLET_SHARPNESS * (stranger - match)).mean()


def ranking_divergence(vectors: Tensor, wanted: Tensor) -> Tensor:
    """How differently two sets of unit vectors, of any two widths, rank the batch for each crop."""
    itself = torch.eye(len(vectors), dtype=torch.bool, device=vectors.device)
    ours, theirs = (each @ each.T / _TEMPERATURE for each in (vectors, wanted))
    odds = [each.masked_fill(itself, -1e4).log_softmax(1) for each in (ours, theirs)]
    divergence = functional.kl_div(odds[0], odds[1], reduction="batchmean", log_target=True)
    # The softmax sees little but the matches; the squared error also places the strangers.
    return divergence + functional.mse_loss(ours, theirs)


class Objective(nn.Module):
    """Augments a batch, runs the network, and gives the values of TERMS as one tensor."""

    def __init__(
        self,
        network: DualPyramidNetwork,
        recipe: Recipe,
        people: int,
        teacher: DualPyramidNetwork | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.recipe = recipe
        regions = network.architecture.regions
        shape = (regions, network.dimension // regions, people)
        self.classifiers = nn.Parameter(torch.randn(shape) * 0.01)
        # In a tuple, the teacher is not a submodule: neither saved, trained nor put in train mode.
        self.teachers: tuple[DualPyramidNetwork, ...] = ()
        if teacher is not None:
            self.teachers = (teacher.eval().requires_grad_(False),)
            self.hint = nn.Linear(network.dimension, teacher.dimension, bias=False)

    @torch.no_grad()
    def imprint(self, vectors: Tensor, people: Tensor) -> None:
        """Starts each person's classifiers at the mean of their vectors.

        Random classifiers would tear up a trained network before they had learnt anything.
        """
        regions, width, count = self.classifiers.shape
        # Training centres each batch, whereas on new cameras all vectors share an offset.
        sums = torch.zeros(count, regions * width).index_add_(0, people, vectors - vectors.mean(0))
        means = functional.normalize(sums.view(count, regions, width), dim=2)
        self.classifiers.copy_(means.permute(1, 2, 0))

    def identity(self, features: Tensor, people: Tensor) -> tuple[Tensor, Tensor]:
        """Cross-entropy as a mean over the heads, and the accuracy of their summed scores."""
        recipe = self.recipe
        regions, width, count = self.classifiers.shape
        parts = features.view(-1, regions, width).transpose(0, 1)
        parts = functional.dropout(parts, self.network.architecture.dropout, self.training)
        if recipe.cosine_scale:
            scores = functional.normalize(parts, dim=2) @ functional.normalize(self.classifiers)
            own = people[:, None] == torch.arange(count, device=people.device)
            logits = recipe.cosine_scale * (scores - recipe.cosine_margin * own)
        else:
            logits = scores = parts @ self.classifiers
        loss = functional.cross_entropy(
            logits.flatten(0, 1), people.repeat(regions), label_smoothing=recipe.label_smoothing
        )
        return loss, (scores.sum(0).argmax(1) == people).float().mean()

    def _distillation(self, pixels: Tensor, features: Tensor, vectors: Tensor) -> Tensor:
        (teacher,) = self.teachers
        size = (teacher.architecture.height, teacher.architecture.width)
        with mixed_precision(pixels.device):
            hinted = self.hint(features)
            with torch.no_grad():
                wanted = teacher.features(functional.interpolate(pixels, size, mode="bilinear"))
        wanted = functional.normalize(wanted.float())
        miss = 1 - (functional.normalize(hinted.float()) * wanted).sum(1).mean()
        return ranking_divergence(vectors, wanted) + 4 * miss

    def forward(self, crops: Tensor, people: Tensor) -> Tensor:
        recipe = self.recipe
        pixels = augment(crops, recipe)
        if self.teachers and (strangers := int(recipe.blend * len(crops))):
            pixels, people = blend(pixels, strangers), people[:-strangers]
        with mixed_precision(crops.device):
            features = self.network.features(pixels)
        features = features.float()
        vectors = functional.normalize(features)

        identity, accuracy = self.identity(features[: len(people)], people)
        triplet = distillation = torch.zeros_like(identity)
        if recipe.triplet:
            triplet = batch_hard_triplet(vectors[: len(people)], people)
        if self.teachers:
            distillation = self._distillation(pixels, features, vectors)
        loss = identity + recipe.triplet * triplet + recipe.distillation * distillation
        return torch.stack([loss, identity, triplet, distillation, accuracy])
