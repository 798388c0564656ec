"""The model card inside an ONNX file."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reidsdk.errors import ModelError
from reidsdk.files import StrPath, replacing
from reidsdk.models.card import METADATA_KEY, ModelCard

CHECKSUM_KEY = "reidsdk.crc32"

# Field numbers in onnx.proto: a model's graph and metadata, and a metadata entry's key and value.
_GRAPH, _METADATA, _KEY, _VALUE = 7, 14, 1, 2


def read_card(path: StrPath, *, check: bool = True) -> ModelCard:
    """Reads an ONNX model's card.

    `check` also compares the graph with the checksum that `write_card` took, since a runtime
    loads damaged weights without complaint.
    """
    parts = _read_parts(path)
    metadata = {part.key: part.value for part in parts}
    if METADATA_KEY not in metadata:
        raise ModelError(
            f"{path}: it has no model card; if it is another project's ONNX model, declare its "
            f"preprocessing with `reidsdk wrap {path}`"
        )
    stored = metadata.get(CHECKSUM_KEY)
    if check and stored is not None and stored != _checksum(_graph(parts)).encode():
        raise ModelError(
            f"{path}: its weights or graph changed after its card was written; copy it again, or "
            "if the edit was meant, call write_card(path, read_card(path, check=False))"
        )
    return ModelCard.from_json(bytes(metadata[METADATA_KEY]), path)


def write_card(path: StrPath, card: ModelCard) -> None:
    """Puts `card` in an ONNX model, in place of any that it has."""
    parts = _read_parts(path)
    entries = card_entries(card, _graph(parts))
    with replacing(path, personal=False) as partial, partial.open("wb") as file:
        file.writelines(part.whole for part in parts if part.key not in entries)
        for key, text in entries.items():
            entry = _field(_KEY, key.encode()) + _field(_VALUE, text.encode())
            file.write(_field(_METADATA, entry))


def refuse_checkpoint(path: Path) -> None:
    """Says what to do with a training run or its checkpoint, given in place of a model."""
    checkpoint = path if path.suffix.lower() == ".safetensors" else path / "model.safetensors"
    if os.path.isfile(checkpoint):  # noqa: PTH113 (Path.is_file can raise)
        raise ModelError(
            f"{path}: a checkpoint has no model card yet; make a model of it with "
            f"`reidsdk export {path} -o model.onnx`"
        )


def card_entries(card: ModelCard, graph: bytes | memoryview) -> dict[str, str]:
    """The metadata of a model with this serialised graph."""
    return {CHECKSUM_KEY: _checksum(graph), METADATA_KEY: card.to_json()}


class _Part(NamedTuple):
    """One protocol-buffer field. For a metadata entry, `key` and `value` are the entry's."""

    number: int
    whole: memoryview
    value: memoryview
    key: str | None = None


def _checksum(graph: bytes | memoryview) -> str:
    return str(zlib.crc32(graph))


def _graph(parts: list[_Part]) -> memoryview:
    return next(part.value for part in parts if part.number == _GRAPH)


def _read_parts(path: StrPath) -> list[_Part]:
    """The top level of the file. Reading it here spares every start the `onnx` import."""
    parts = []
    try:
        if Path(path).stat().st_size >= 2**31:
            raise ValueError("a protocol buffer is under 2 GiB")
        for part in _fields(memoryview(Path(path).read_bytes())):
            if part.number == _METADATA:
                entry = {each.number: each.value for each in _fields(part.value)}
                empty = part.value[:0]
                key = str(entry.get(_KEY, empty), "utf-8")
                part = part._replace(key=key, value=entry.get(_VALUE, empty))
            parts.append(part)
        _graph(parts)
    except OSError as error:
        refuse_checkpoint(Path(path))
        raise ModelError(f"{path}: {error.strerror}") from error
    except (IndexError, StopIteration, ValueError) as error:
        refuse_checkpoint(Path(path))
        raise ModelError(
            f"{path}: not a whole ONNX model; copy it again, or if it is a checkpoint, "
            "run `reidsdk export` on it"
        ) from error
    return parts


def _fields(message: memoryview) -> Iterator[_Part]:
    """Splits a message that holds only integers, strings and other messages."""
    end = 0
    while (start := end) < len(message):
        tag, at = _varint(message, start)
        size, at = _varint(message, at)
        end = at + size if tag & 7 == 2 else at
        if tag < 8 or tag & 7 not in (0, 2) or end > len(message):
            raise ValueError(f"field {tag >> 3} is cut short or of an unknown type")
        yield _Part(tag >> 3, message[start:end], message[at:end])


def _field(number: int, value: bytes) -> bytes:
    head, size = [number << 3 | 2], len(value)
    while size >= 128:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + value


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 127) << 7 * count
        if data[at + count] < 128:
            return value, at + count + 1
    raise ValueError("an integer does not end")
