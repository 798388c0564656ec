"""What a network looks like and how it is trained, as plain values."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any

from reidsdk.errors import InputError

BRANCHES = ("1x1", "3x3", "9x9", "1x3", "3x1", "9x3", "3x9")
_PARSERS: dict[type, Callable[[str], object]] = {
    tuple: lambda text: text.replace(",", " ").split(),
    bool: lambda text: bool(("false", "true").index(text.lower())),
}


def _require(name: str, value: object, holds: bool, wanted: str) -> None:
    if not holds:
        raise InputError(f"{name} is {value!r}; it must be {wanted}")


def _within(settings: object, low: float, high: float, *names: str) -> None:
    wanted = f"at least {low}" if high == math.inf else f"from {low} to {high}"
    for name in names:
        value = getattr(settings, name)
        _require(name, value, low <= value <= high and math.isfinite(value), wanted)


def _one_of(settings: object, name: str, *choices: object) -> None:
    value = getattr(settings, name)
    _require(name, value, value in choices, "one of " + ", ".join(map(str, choices)))


@dataclass(frozen=True)
class Architecture:
    """The dual-pyramid network's shape. The defaults are the paper's."""

    backbone: str = "resnet50.tv_in1k"
    """A timm name."""
    last_stage: str = "drop"
    """The backbone's last stage: `drop` or `unstrided` (both give stride 16), or `keep` (32)."""
    height: int = 384
    width: int = 128
    channels: int = 512
    """Of the neck and of each branch."""
    neck_kernel: int = 3
    branches: tuple[str, ...] = ("1x1", "3x3", "1x3", "3x1", "9x3", "3x9")
    """The scale pyramid's receptive fields, rows x columns. With none there is no neck either."""
    levels: int = 4
    """Of the part pyramid: 4 gives 1 + 2 + 4 + 8 regions."""
    pooling: str = "average"
    """`average`, `max`, `both` (their sum), or `gem` (the cube root of the mean cube)."""
    head_width: int = 512
    """Values a region. 0 leaves the pooled features unprojected."""
    dropout: float = 0.1
    vector_width: int = 0
    """Values in the vector, which a last linear layer makes of the regions'. 0 keeps them all."""
    standardise: bool = False
    """Whether each crop's colour channels are first brought to mean 0 and variance 1."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "branches", tuple(self.branches))
        _one_of(self, "last_stage", "drop", "unstrided", "keep")
        _one_of(self, "pooling", "average", "max", "both", "gem")
        _one_of(self, "neck_kernel", 1, 3)
        _within(self, 32, 1024, "height", "width")
        _within(self, 1, 4096, "channels")
        _within(self, 0, 4096, "head_width", "vector_width")
        _within(self, 1, 5, "levels")
        _within(self, 0, 0.9, "dropout")
        known = len(set(self.branches) & set(BRANCHES)) == len(self.branches)
        _require("branches", self.branches, known, "distinct and among " + ", ".join(BRANCHES))
        rows = self.stride * self.stripes
        wanted = f"a multiple of {rows}: {self.stripes} stripes at stride {self.stride}"
        _require("height", self.height, self.height % rows == 0, wanted)

    @property
    def stride(self) -> int:
        """Pixels of the crop to one cell of the feature map."""
        return 32 if self.last_stage == "keep" else 16

    @property
    def stripes(self) -> int:
        """Regions on the part pyramid's finest level."""
        return 1 << (self.levels - 1)

    @property
    def regions(self) -> int:
        """Regions on all levels, each with a head of its own."""
        return 2 * self.stripes - 1


@dataclass(frozen=True)
class Recipe:
    """How to train. The defaults are the strong recipe."""

    epochs: int = 70
    repeats: int = 1
    """Passes over the pictures in one epoch."""
    epoch_pictures: int = 0
    """Above 0, an epoch is this many pictures, drawn afresh, however many there are."""
    batch_size: int = 128
    """For each process."""
    pictures_per_person: int = 4
    """Pictures of one person that enter a batch together; 1 is a plain shuffle."""
    optimizer: str = "adamw"
    """`adamw`; `adam`, whose decay is an L2 penalty on every weight; or `muon`."""
    learning_rate: float = 2e-3
    backbone_rate: float = 0.3
    """The backbone's share of the learning rate."""
    frozen: int = 0
    """The backbone's first convolutions that do not learn. Their large maps cost the most time."""
    weight_decay: float = 0.1
    """Decoupled, as in AdamW; 0 is plain Adam."""
    schedule: str = "cosine"
    """`cosine` after a warm-up, or `step`: a tenth every 30 epochs."""
    label_smoothing: float = 0.1
    cosine_scale: float = 16.0
    """Above 0, classifiers compare directions, and their logits are cosines times this."""
    cosine_margin: float = 0.15
    """Taken from the right person's cosine."""
    circle: bool = False
    """Whether cosine classifiers use the circle loss, which weights each cosine by its error."""
    triplet: float = 1.0
    """Weight of the batch-hard triplet loss on the joined vector."""
    triplet_on: str = "unit"
    """`unit` vectors, or Euclidean distances `before` or `after` the heads' batch norm."""
    triplet_margin: float = 0.0
    """0 is a soft margin."""
    distillation: float = 2.0
    """Weight of following the teacher, when there is one."""
    ranking: float = 0.25
    """Weight of ranking each batch as the teacher does, within `distillation`."""
    blend: float = 0.0
    """With a teacher, the chance that a crop is made into a stranger, of two people."""
    dye: float = 0.0
    """With a teacher, the chance that a crop is made into a stranger, in clothes of new colours."""
    consistent: bool = False
    """Whether a teacher sees each crop as augmented for the student, and not clean."""
    hints: float = 0.0
    """Weight of imitating an ONNX teacher's last feature map, within `distillation`."""
    reuse: int = 1
    """With a teacher, how often the student sees each crop that the teacher has described."""
    shift: float = 0.05
    """Largest move, as a share of the crop's height."""
    zoom: float = 0.1
    color: float = 0.3
    """Strength, 0 to 1, of changes to exposure, white balance, contrast and saturation."""
    blur: float = 0.0
    """Chance that a crop is made coarse and noisy."""
    erase: float = 0.5
    """Chance that a rectangle is blanked."""
    validation: float = 0.0
    """Share of pictures set aside; the epoch with their lowest loss is the one kept."""
    held_out: float = 0.0
    """Share of people never trained on, to choose settings with."""
    seed: int = 0

    def __post_init__(self) -> None:
        _one_of(self, "schedule", "cosine", "step")
        _within(self, 1, math.inf, "epochs", "repeats", "pictures_per_person", "reuse")
        _one_of(self, "optimizer", "adamw", "adam", "muon")
        _within(self, 2, 65536, "batch_size")
        _within(self, 0, 2**32 - 1, "seed")
        _within(self, 0, math.inf, "backbone_rate", "weight_decay", "triplet", "distillation")
        _within(self, 0, math.inf, "cosine_scale", "epoch_pictures", "triplet_margin")
        _within(self, 0, math.inf, "ranking", "hints", "frozen")
        _one_of(self, "triplet_on", "unit", "before", "after")
        _within(self, 0, 1, "label_smoothing", "color", "erase", "cosine_margin", "dye", "blur")
        _within(self, 0, 0.5, "shift", "zoom", "validation", "held_out", "blend")
        _require("hints", self.hints, self.consistent or not self.hints, "0 unless consistent=true")
        rate = self.learning_rate
        _require("learning_rate", rate, 0 < rate < math.inf, "above 0")
        groups, spare = divmod(self.batch_size, self.pictures_per_person)
        wanted = f"two or more times pictures_per_person ({self.pictures_per_person}), exactly"
        _require("batch_size", self.batch_size, groups >= 2 and not spare, wanted)


@dataclass(frozen=True)
class Preset:
    """A network and the way to train it."""

    architecture: Architecture
    recipe: Recipe

    def changed(self, assignments: Iterable[str]) -> "Preset":
        """Applies texts such as `epochs=20` or `branches=1x1,3x3` to whichever part has them."""
        parts: list[dict[str, Any]] = [asdict(self.architecture), asdict(self.recipe)]
        for assignment in assignments:
            name, equals, text = (piece.strip() for piece in assignment.partition("="))
            name = name.replace("-", "_")
            part = next((part for part in parts if name in part), None)
            if part is None or not equals:
                names = ", ".join(name for part in parts for name in part)
                raise InputError(f"{assignment!r} is no setting; write NAME=VALUE for: {names}")
            kind = type(getattr(Architecture if part is parts[0] else Recipe, name))
            try:
                part[name] = _PARSERS.get(kind, kind)(text)
            except ValueError:
                wanted = {int: "a whole number", bool: "true or false"}.get(kind, "a number")
                raise InputError(f"{name} is {text!r}; it must be {wanted}") from None
        return Preset(Architecture(**parts[0]), Recipe(**parts[1]))
