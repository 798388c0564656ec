"""The losses, and the weights that exist only during training."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reidsdk.training.augment import augment, uniform
from reidsdk.training.hints import hint_loss
from reidsdk.training.network import DualPyramidNetwork
from reidsdk.training.pictures import NOBODY
from reidsdk.training.settings import Recipe

TERMS = ("loss", "identity", "triplet", "distillation", "hints", "accuracy")

_TRIPLET_SHARPNESS = 16.0
_TEMPERATURE = 0.1
_FAR = 1e4
_RIDGE = 0.3
_CPU_HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it (GPUs from Ampere, some x86 CPUs), else float32."""
    if device.type == "cuda":
        enabled = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        enabled = _CPU_HAS_BFLOAT16
    # A CUDA graph must record the casts, so they cannot come from a cache.
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def batch_hard_triplet(
    vectors: Tensor, people: Tensor, margin: float = 0, euclidean: bool = False
) -> Tensor:
    """The loss on each vector's furthest match and nearest stranger. A margin of 0 is soft."""
    products = vectors @ vectors.T
    distances = -products
    if euclidean:
        squares = products.diagonal()
        distances = (squares[:, None] + squares - 2 * products).clamp(min=1e-12).sqrt()
    same, known = people[:, None] == people, people != NOBODY
    match = distances.masked_fill(~same, -_FAR).amax(1)
    # A crop with no label may show anybody.
    gap = match - distances.masked_fill(same | ~known, _FAR).amin(1)
    if margin:
        return _mean((gap + margin).relu(), known)
    return _mean(functional.softplus(gap if euclidean else _TRIPLET_SHARPNESS * gap), known)


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum() / counted.sum().clamp(min=1)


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
        teacher_width: int = 0,
        teacher_channels: int = 0,
    ) -> None:
        super().__init__()
        self.network = network
        self.recipe = recipe
        shape = network.architecture
        heads = 1 if shape.vector_width else shape.regions
        self.classifiers = nn.Parameter(
            torch.randn(heads, network.dimension // heads, max(people, 1)) * 0.01
        )
        # A last layer as wide as the teacher's gives the teacher's own coordinates.
        self.hint: nn.Module = nn.Identity()
        if teacher_width not in (0, shape.vector_width):
            self.hint = nn.Linear(network.dimension, teacher_width, bias=False)
        self.map_hint = None
        if teacher_channels:
            self.map_hint = nn.Conv2d(network.backbone_channels, teacher_channels, 1, bias=False)
            nn.init.zeros_(self.map_hint.weight)  # so that it cannot disturb a trained network

    @torch.no_grad()
    def aim(self, regions: Tensor, wanted: Tensor) -> None:
        """Starts the network's last layer at the ridge regression from `regions` to `wanted`."""
        layer = self.network.projection
        assert isinstance(layer, nn.Linear)
        centred = regions - regions.mean(0)
        gram = centred.T @ centred
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-6)
        # Vectors whose values are about 1 give the layer weights of the usual size.
        wanted = wanted * wanted.shape[1] ** 0.5
        layer.weight.copy_(torch.linalg.solve(gram, centred.T @ wanted).T)
        layer.bias.copy_(wanted.mean(0) - layer.weight @ regions.mean(0))

    @torch.no_grad()
    def imprint(self, vectors: Tensor, people: Tensor) -> None:
        """Starts each person's classifiers at the mean of their vectors.

        Random classifiers would tear up a trained network before they had learnt anything.
        """
        regions, width, count = self.classifiers.shape
        # Training centres each batch, whereas on new cameras all vectors share an offset.
        sums = torch.zeros(count, regions * width).index_add_(0, people, vectors - vectors.mean(0))
        means = functional.normalize(sums.view(count, regions, width), dim=2)
        # A cosine ignores length, but Adam's steps do not: short classifiers of people who are
        # seldom in a batch, as they are beside a teacher's strangers, would drift away.
        length = width**0.5 if self.recipe.cosine_scale and regions == 1 else 1
        self.classifiers.copy_(length * means.permute(1, 2, 0))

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
            if recipe.circle:
                margin, errors = recipe.cosine_margin, torch.where(own, 1 - scores, scores).detach()
                logits = scores - torch.where(own, 1 - margin, margin)
                logits = recipe.cosine_scale * (errors + margin).relu() * logits
        else:
            logits = scores = parts @ self.classifiers
        known = people != NOBODY
        losses = functional.cross_entropy(
            logits.flatten(0, 1),
            people.clamp(min=0).repeat(regions),
            reduction="none",
            label_smoothing=recipe.label_smoothing,
        )
        right = scores.sum(0).argmax(1) == people
        return _mean(losses, known.repeat(regions)), _mean(right, known)

    def forward(self, crops: Tensor, people: Tensor, wanted: Tensor, maps: Tensor) -> Tensor:
        recipe = self.recipe
        if recipe.consistent and wanted.shape[1]:  # Augmented already, so it is only mirrored.
            pixels = crops.permute(0, 3, 1, 2).float()
            mirrored = uniform(pixels, 0, 1) < 0.5
            pixels = torch.where(mirrored, pixels.flip(3), pixels)
            maps = torch.where(mirrored, maps.flip(3), maps) if self.map_hint else maps
        else:
            pixels = augment(crops, recipe)
        with mixed_precision(crops.device):
            ours = self.network.maps(pixels)
            regions = self.network.regions(ours)
            features = self.network.finish(regions)
            guessed = self.map_hint(ours) if self.map_hint else None
        features = features.float()
        vectors = functional.normalize(features)

        identity, accuracy = self.identity(features, people)
        triplet = distillation = hints = torch.zeros_like(identity)
        if recipe.triplet:
            on = recipe.triplet_on
            points = {"unit": vectors, "before": regions.float(), "after": features}[on]
            triplet = batch_hard_triplet(points, people, recipe.triplet_margin, on != "unit")
        if wanted.shape[1]:
            miss = 1 - (functional.normalize(self.hint(features)) * wanted).sum(1).mean()
            distillation = 4 * miss + recipe.ranking * ranking_divergence(vectors, wanted)
        if guessed is not None:
            hints = hint_loss(guessed, maps)
        taught = distillation + recipe.hints * hints
        loss = identity + recipe.triplet * triplet + recipe.distillation * taught
        return torch.stack([loss, identity, triplet, distillation, hints, accuracy])
