"""Trained networks on disk: safetensors checkpoints, and the weights inside an exported model."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from reidsdk.errors import InputError, ModelError
from reidsdk.files import StrPath, write_whole
from reidsdk.formats import check_version, parsing
from reidsdk.models.card import ModelCard
from reidsdk.models.named import is_name, locate
from reidsdk.models.onnx_file import read_card
from reidsdk.models.onnx_package import load_model, onnx
from reidsdk.models.picture_set import PictureSet
from reidsdk.training.network import DualPyramidNetwork
from reidsdk.training.settings import Architecture

FORMAT_VERSION = 2
METADATA_KEY = "reidsdk.checkpoint"
MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class Provenance:
    """What a network has learnt from and what it scored, for its model card.

    `end` holds the settings for `END` that did best on held-out people, and `unscored` says why a
    split has no score. `source`, `layout`, `seed` and `held_out` let export find the training
    pictures again; `source` is empty if none had labels. Those stay out of the card.
    """

    training_data: str = ""
    terms: str = ""
    accuracy: Mapping[str, float] = field(default_factory=dict)
    end: Mapping[str, Any] | None = None
    source: str | None = None
    layout: str | None = None
    seed: int = 0
    held_out: float = 0.0
    trained_on: PictureSet = field(default_factory=PictureSet)
    unscored: str = ""

    @classmethod
    def of(cls, card: ModelCard) -> "Provenance":
        """What a model's card says of the same things."""
        return cls(card.training_data, card.terms, card.accuracy, trained_on=card.trained_on)


@dataclass(frozen=True)
class Checkpoint:
    """A network with its weights, and where they came from."""

    network: DualPyramidNetwork
    provenance: Provenance = field(default_factory=Provenance)

    def card(self, name: str = "") -> ModelCard:
        """The card of the model that export makes of it."""
        network, told = self.network, self.provenance
        return ModelCard(
            name,
            fingerprint(network),
            network.architecture.height,
            network.architecture.width,
            network.dimension,
            training_data=told.training_data,
            terms=told.terms,
            accuracy=told.accuracy,
            trained_on=told.trained_on,
        )

    def save(self, path: StrPath) -> None:
        """Writes a safetensors file."""
        values = describe(self.network) | {"provenance": asdict(self.provenance)}
        write_tensors(path, self.network.state_dict(), values)

    @classmethod
    def load(cls, source: StrPath) -> "Checkpoint":
        """Reads a named model, a run's folder, a checkpoint, or an exported FP32 model."""
        path = locate(source) if is_name(source) else Path(source)
        if path.is_dir():
            path = path / MODEL_FILE
        tensors, values = _read_onnx(path) if path.suffix.lower() == ".onnx" else read_tensors(path)
        if "architecture" not in values and "run" in values:
            raise ModelError(f"{path}: it only resumes a run; give the {MODEL_FILE} beside it")
        try:
            with torch.random.fork_rng([]):
                network = DualPyramidNetwork(Architecture(**values["architecture"]))
            seen = PictureSet(**values["provenance"].pop("trained_on", {}))
            provenance = Provenance(**values["provenance"], trained_on=seen)
            network.load_state_dict({name: tensors[name] for name in weights_of(network)})
        except (InputError, KeyError, RuntimeError, TypeError) as error:
            reason = f"{type(error).__name__}: {error}".partition("\n")[0]
            raise ModelError(f"{path}: its weights do not fit its network ({reason})") from error
        for name, tensor in weights_of(network).items():
            if not tensor.isfinite().all():
                raise ModelError(f"{path}: {name} holds NaN or infinity; train it again")
        return cls(network.eval(), provenance)


def weights_of(network: DualPyramidNetwork) -> dict[str, Tensor]:
    """Every tensor that the network's output depends on."""
    return {name: each for name, each in network.state_dict().items() if each.is_floating_point()}


def describe(network: DualPyramidNetwork) -> dict[str, Any]:
    """The JSON values from which the network can be built again."""
    return {"format_version": FORMAT_VERSION, "architecture": asdict(network.architecture)}


def fingerprint(network: DualPyramidNetwork) -> str:
    """Names the weights, rounded to float16 so that storing them compactly keeps the name."""
    shape = network.architecture
    digest = hashlib.sha256(f"{shape.height} {shape.width} {shape.pooling}".encode())
    digest.update(b"standardised" if shape.standardise else b"")
    for _, tensor in sorted(weights_of(network).items()):
        digest.update(tensor.half().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:32]


def write_tensors(path: StrPath, tensors: Mapping[str, Tensor], values: Mapping[str, Any]) -> None:
    """Writes tensors and JSON values as one safetensors file, whole or not at all."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    values = {**values, "format_version": FORMAT_VERSION, "checksum": _checksum(tensors)}
    write_whole(path, save(tensors, {METADATA_KEY: json.dumps(values)}), personal=False)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Reads what `write_tensors` wrote."""
    if not path.is_file():
        raise ModelError(f"{path}: no such checkpoint; `reidsdk train` writes one when it finishes")
    try:
        with safe_open(path, "pt") as file:
            values = _values(path, file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except SafetensorError as error:
        raise ModelError(f"{path}: not a whole safetensors checkpoint ({error})") from error
    if values.get("checksum") != _checksum(tensors):
        raise ModelError(f"{path}: damaged, for its weights are not those written; copy it again")
    return tensors, values


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].numpy().data, checksum)
    return checksum


def _read_onnx(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:

    card = read_card(path)
    if card.precision != "fp32":
        raise ModelError(f"{path}: it is {card.precision}; give its checkpoint or its FP32 model")
    model = load_model(path)
    values = _values(path, {entry.key: entry.value for entry in model.metadata_props})
    values["provenance"] = asdict(Provenance.of(card))
    return {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in model.graph.initializer
    }, values


def _values(path: Path, metadata: Mapping[str, str]) -> dict[str, Any]:
    with parsing(ModelError, f"{path}: `reidsdk train` or `reidsdk export` did not write it"):
        values: dict[str, Any] = json.loads(metadata[METADATA_KEY])
        check_version(path, values["format_version"], FORMAT_VERSION, ModelError)
    return values
