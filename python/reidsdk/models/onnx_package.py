"""Editing ONNX files, which needs the `onnx` package. Inference never imports this."""

import os

from reidsdk.errors import ModelError, ReidError
from reidsdk.models.card import ModelCard
from reidsdk.models.onnx_file import card_entries

try:
    import onnx
except ImportError as error:
    raise ReidError("changing a model file needs `pip install 'reidsdk[onnx]'`") from error

__all__ = ["load_model", "onnx", "with_card"]


def load_model(path: str | os.PathLike[str]) -> onnx.ModelProto:
    """Reads an ONNX model, with any weights that lie beside it."""
    try:
        return onnx.load(path, format="protobuf")
    except Exception as error:  # protobuf's and the checker's errors share no base
        reason = getattr(error, "strerror", None) or f"not a whole ONNX model ({error})"
        raise ModelError(f"{path}: {reason}") from error


def with_card(model: onnx.ModelProto, card: ModelCard) -> onnx.ModelProto:
    """Sets the card and the graph's checksum in `model`'s metadata, and returns `model`."""
    others = {entry.key: entry.value for entry in model.metadata_props}
    ours = card_entries(card, model.graph.SerializeToString())
    onnx.helper.set_model_props(model, others | ours)
    return model
