"""The engine file: a TensorRT plan, its model card and what it was built for.

Layout, little-endian: 8 bytes of magic, the format version (u32), the lengths of the header (u32)
and of the plan (u64), a CRC-32 of both (u32), the header as JSON, the plan. TensorRT trusts the
plan that it is handed, so damage has to be found here.
"""

import json
import os
import shlex
import struct
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from reidsdk.errors import ModelError
from reidsdk.files import StrPath, replacing
from reidsdk.formats import check_version
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME, ModelCard

FORMAT_VERSION = 2  # 1 had no detectors
_MAGIC = b"REIDSDK\x00"
_PREFIX = struct.Struct("<8sIIQI")
LIBRARIES = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}


@dataclass(frozen=True)
class Platform:
    """What a plan is tied to. TensorRT-RTX can build with no GPU, for all that it supports."""

    library: str
    version: str
    system: str
    gpu: str | None
    capability: str | None

    def runs_on(self, other: "Platform") -> bool:
        """Whether a plan built for this platform may be loaded on `other`."""
        software = (other.library, other.version, other.system)
        return (self.library, self.version, self.system) == software and (
            self.capability in (None, other.capability)
        )

    def __str__(self) -> str:
        gpu = f"{self.gpu} (compute capability {self.capability})" if self.gpu else "any RTX GPU"
        return f"{LIBRARIES[self.library]} {self.version}, {self.system}, {gpu}"


class Port(NamedTuple):
    """A graph's input or output, with its shape for a batch of one and NumPy's name of its type."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"


@dataclass(frozen=True)
class DetectorCard:
    """What a detector's engine has in place of a model card. The first port is the input."""

    name: str
    precision: str
    ports: tuple[Port, ...]

    def summary(self) -> dict[str, Any]:
        """The card as JSON values."""
        return asdict(self)


Card = TypeVar("Card", bound=ModelCard | DetectorCard)


def ports_of(card: ModelCard | DetectorCard) -> tuple[Port, ...]:
    """The input of the graph that `card` describes, and then its outputs."""
    if isinstance(card, DetectorCard):
        return card.ports
    crops = Port(INPUT_NAME, (1, card.height, card.width, 3), "uint8")
    return crops, Port(OUTPUT_NAME, (1, card.dimension))


@dataclass(frozen=True)
class EngineHeader(Generic[Card]):
    """Describes a plan; `model` is the path of the model file that it was built from."""

    card: Card
    built_for: Platform
    max_batch: int
    model: str

    def rebuild_command(self, path: StrPath) -> str:
        """The command that builds the engine at `path` again."""
        options = ["-o", os.fspath(path), "--max-batch", str(self.max_batch)]
        options += ["--precision", "fp16"] if self.card.precision == "fp16" else []
        return shlex.join(["reidsdk", "build-engine", self.model, *options])


def is_engine(path: StrPath) -> bool:
    """Whether `path` is meant as an engine, by its name or its first bytes."""
    file = Path(path)
    if file.suffix.lower() in (".engine", ".plan", ".trt"):
        return True
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(len(_MAGIC)) == _MAGIC


def write_engine(path: StrPath, header: EngineHeader[Any], plan: bytes) -> None:
    """Writes an engine file, whole or not at all."""
    card = header.card
    values = {
        "model": header.model,
        "max_batch": header.max_batch,
        "built_for": asdict(header.built_for),
    } | ({"card": card.to_json()} if isinstance(card, ModelCard) else {"detector": card.summary()})
    text = json.dumps(values).encode()
    checksum = zlib.crc32(plan, zlib.crc32(text))
    with replacing(path, personal=False) as partial, partial.open("wb") as file:
        file.write(_PREFIX.pack(_MAGIC, FORMAT_VERSION, len(text), len(plan), checksum))
        file.write(text)
        file.write(plan)


def read_engine(path: StrPath) -> tuple[EngineHeader[ModelCard], memoryview]:
    """The header and plan of an embedder's engine. Needs neither TensorRT nor a GPU."""
    header, plan = read_any_engine(path)
    if not isinstance(header.card, ModelCard):
        raise ModelError(f"{path}: this is a detector's engine, which gives no vectors")
    return header, plan


def read_any_engine(path: StrPath) -> tuple[EngineHeader[Any], memoryview]:
    """As `read_engine`, but the card may be a `DetectorCard`."""
    try:
        data = memoryview(Path(path).read_bytes())
    except OSError as error:
        raise ModelError(f"{path}: cannot read the engine ({error.strerror})") from error
    rebuild = shlex.join(["reidsdk", "build-engine", "MODEL.onnx", "-o", os.fspath(path)])
    if not _MAGIC.startswith(data[: len(_MAGIC)]):
        raise ModelError(
            f"{path}: not a reidsdk engine (a bare TensorRT plan has no model card); "
            f"build one with: {rebuild}"
        )
    header, expected = None, f"at least {_PREFIX.size}"
    if len(data) >= _PREFIX.size:
        _, version, text_size, plan_size, checksum = _PREFIX.unpack_from(data)
        check_version(path, version, FORMAT_VERSION, ModelError)
        body = data[_PREFIX.size :]
        expected = f"{_PREFIX.size + text_size + plan_size:,}"
        if header := _parse_header(bytes(body[:text_size]), path):
            rebuild = header.rebuild_command(path)
        if len(body) >= text_size + plan_size:
            if header and (len(body), zlib.crc32(body)) == (text_size + plan_size, checksum):
                return header, body[text_size:]
            raise ModelError(
                f"{path}: the engine is damaged (its bytes do not match their checksum); copy it "
                f"again, or rebuild it with: {rebuild}"
            )
    raise ModelError(
        f"{path}: the engine is truncated (it has {len(data):,} bytes, and should have "
        f"{expected}); copy it again, or rebuild it with: {rebuild}"
    )


def _parse_header(text: bytes, path: object) -> EngineHeader[Any] | None:
    try:
        values = json.loads(text)
        built_for = Platform(**values.pop("built_for"))
        if detector := values.pop("detector", None):
            ports = [
                Port(name, tuple(shape), dtype) for name, shape, dtype in detector.pop("ports")
            ]
            return EngineHeader(DetectorCard(**detector, ports=tuple(ports)), built_for, **values)
        return EngineHeader(ModelCard.from_json(values.pop("card"), path), built_for, **values)
    except ModelError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
