"""The card of any file that an Embedder opens: an ONNX model or an engine."""

from dataclasses import replace

from reidsdk.files import StrPath
from reidsdk.models import engine_file, onnx_file
from reidsdk.models.card import ModelCard


def read_card(path: StrPath, *, check: bool = True) -> ModelCard:
    """Reads the card of the model or engine at `path`, without loading it into a runtime.

    `check=False` accepts an ONNX model whose graph was edited after its card was written.
    Raises `ModelError` if the file is missing, damaged or has no card.
    """
    if engine_file.is_engine(path):
        return engine_file.read_engine(path)[0].card
    return onnx_file.read_card(path, check=check)


def write_card(path: StrPath, card: ModelCard) -> None:
    """Puts `card` in the model or engine at `path`. Raises `ModelError` if that is damaged."""
    if engine_file.is_engine(path):
        header, plan = engine_file.read_engine(path)
        engine_file.write_engine(path, replace(header, card=card), bytes(plan))
    else:
        onnx_file.write_card(path, card)
