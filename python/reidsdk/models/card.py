"""The model card: what a model file says about itself, as plain values and arrays."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from reidsdk.errors import InputError, ModelError
from reidsdk.formats import check_version, parsing
from reidsdk.models.picture_set import PictureSet

FORMAT_VERSION = 2
METADATA_KEY = "reidsdk.card"
INPUT_NAME = "crops"
OUTPUT_NAME = "vectors"
# A named model has a default threshold for this rate at each of these gallery sizes.
DEFAULT_RATE = 0.001
DEFAULT_SIZES = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 10_000, 100_000)


@dataclass(frozen=True)
class Threshold:
    """The cosine above which a stranger matches in `false_match_rate` of searches.

    `pooled` marks one for tracks' mean vectors, where strangers score higher than among crops.
    `default` marks one that came with the model, from other cameras than the user's.
    """

    similarity: float
    false_match_rate: float
    gallery_size: int
    true_match_rate: float
    pooled: bool = False
    default: bool = False


def default_thresholds(
    similarities: Sequence[float], true_match_rates: Sequence[float]
) -> tuple[Threshold, ...]:
    """A model's defaults, from a value of each for every one of `DEFAULT_SIZES`."""
    return tuple(
        Threshold(similarity, DEFAULT_RATE, size, passing, default=True)
        for size, similarity, passing in zip(
            DEFAULT_SIZES, similarities, true_match_rates, strict=True
        )
    )


@dataclass(frozen=True, eq=False)
class ModelCard:
    """Describes a graph from uint8 (N, height, width, 3) RGB crops to (N, dimension) unit vectors.

    `fingerprint` names the trained weights, so a change of precision, a new threshold and an
    engine all keep it. `target` is the runtime that an INT8 graph was quantised for.
    `mahalanobis` is the fitted metric's factor L, of shape (dimension, rank). `trained_on`
    recognises the training pictures, so that they are never scored as if they were new.
    """

    name: str
    fingerprint: str
    height: int
    width: int
    dimension: int
    resize: str = "bilinear"
    precision: str = "fp32"
    target: str | None = None
    training_data: str = ""
    terms: str = ""
    accuracy: Mapping[str, float] = field(default_factory=dict)
    thresholds: tuple[Threshold, ...] = ()
    mahalanobis: NDArray[np.float32] | None = field(default=None, repr=False)
    trained_on: PictureSet = field(default_factory=PictureSet)

    def summary(self) -> dict[str, Any]:
        """The card as JSON values, with the metric's rank and the count of training pictures."""
        rank = None if self.mahalanobis is None else self.mahalanobis.shape[1]
        sizes = {"mahalanobis": rank, "trained_on": len(self.trained_on)}
        return asdict(replace(self, mahalanobis=None)) | sizes

    def to_json(self) -> str:
        """The text that model and engine files store."""
        values = self.summary() | {"format_version": FORMAT_VERSION}
        values["trained_on"] = asdict(self.trained_on)
        if self.mahalanobis is not None:
            raw = self.mahalanobis.astype("<f4").tobytes()
            values["mahalanobis"] = base64.b64encode(raw).decode()
        return json.dumps(values)

    @classmethod
    def from_json(cls, text: str | bytes, source: object) -> "ModelCard":
        """Reads `to_json`'s text; `source` names the file in errors."""
        with parsing(ModelError, f"{source}: its model card is damaged"):
            values = json.loads(text)
            check_version(source, values.pop("format_version"), FORMAT_VERSION, ModelError)
            values["thresholds"] = tuple(Threshold(**each) for each in values["thresholds"])
            if values["mahalanobis"] is not None:
                factor = np.frombuffer(base64.b64decode(values["mahalanobis"]), "<f4")
                values["mahalanobis"] = factor.reshape(values["dimension"], -1)
            values["trained_on"] = PictureSet(**values.get("trained_on", {}))
            return cls(**values)


class HasCard(Protocol):
    """An `Embedder`, where only its card is needed."""

    @property
    def card(self) -> ModelCard: ...


def card_of(embedder: object) -> ModelCard:
    """The card of an `Embedder`, or the card itself."""
    card = getattr(embedder, "card", embedder)
    if not isinstance(card, ModelCard):
        raise InputError(f"embedder is {embedder!r:.80}; give an Embedder or a ModelCard")
    return card


def as_cosine(threshold: object) -> float:
    """A threshold's value."""
    value = threshold.similarity if isinstance(threshold, Threshold) else threshold
    if not (isinstance(value, Real) and -1 <= float(value) <= 1):
        raise InputError(f"threshold is {value!r}; give a cosine from -1 to 1, or a Threshold")
    return float(value)
