"""The model card inside an ONNX file."""

import mmap
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from reidsdk.card import METADATA_KEY, ModelCard
from reidsdk.errors import ModelError
from reidsdk.files import replacing

STARTER = Path(__file__).parent.parent / "assets" / "starter.onnx"
CHECKSUM_KEY = "reidsdk.crc32"

# Field numbers in onnx.proto: a model's graph and metadata, and a metadata entry's key and value.
_GRAPH, _METADATA, _KEY, _VALUE = 7, 14, 1, 2


def read_card(path: str | os.PathLike[str], *, check: bool = True) -> ModelCard:
    """Reads an ONNX model's card, with neither `onnx` nor a runtime.

    `check` also compares the graph with the checksum that `write_card` took, since a runtime
    loads damaged weights without complaint.
    """
    metadata, checksum = {}, 0
    try:
        with (
            Path(path).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            for number, span in _fields(data, slice(0, len(data))):
                if number == _METADATA:
                    entry = {field: data[part] for field, part in _fields(data, span)}
                    metadata[entry.get(_KEY, b"").decode()] = entry.get(_VALUE, b"")
                elif number == _GRAPH and check:
                    checksum = zlib.crc32(memoryview(data)[span])
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from error
    except (IndexError, ValueError) as error:
        raise ModelError(
            f"{path}: not a whole ONNX model; copy it again, or if it is a checkpoint, "
            "run `reidsdk export` on it"
        ) from error
    if METADATA_KEY not in metadata:
        raise ModelError(
            f"{path}: it has no model card; if it is another project's ONNX model, declare its "
            f"preprocessing with `reidsdk wrap {path}`"
        )
    if check and metadata.get(CHECKSUM_KEY) not in (None, b"%d" % checksum):
        raise ModelError(
            f"{path}: its weights or graph changed after its card was written; copy it again, or "
            "if the edit was meant, call write_card(path, read_card(path, check=False))"
        )
    return ModelCard.from_json(metadata[METADATA_KEY], path)


def write_card(path: str | os.PathLike[str], card: ModelCard) -> None:
    """Puts `card` in an ONNX model, in place of any that it has."""
    from reidsdk.embedding.onnx_package import load_model, with_card

    model = with_card(load_model(path), card)
    with replacing(path) as partial:
        partial.write_bytes(model.SerializeToString())


def _fields(data: mmap.mmap, span: slice) -> Iterator[tuple[int, slice]]:
    """The number and place of each string or message in one protocol-buffer message."""
    at = span.start
    while at < span.stop:
        tag, at = _varint(data, at)
        value, at = _varint(data, at)
        if tag & 7 == 2 and at + value <= span.stop:
            yield tag >> 3, slice(at, at + value)
            at += value
        elif tag & 7 or not tag:  # the two messages read here hold only those and integers
            raise ValueError(f"field {tag >> 3} is cut short or of an unknown type")


def _varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 127) << 7 * count
        if data[at + count] < 128:
            return value, at + count + 1
    raise ValueError("an integer does not end")
