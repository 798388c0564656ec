"""Editing ONNX files, with the `onnx` package. It is slow to import, so inference never does."""

import onnx

from reidsdk.errors import ModelError
from reidsdk.files import StrPath
from reidsdk.models.card import ModelCard
from reidsdk.models.onnx_file import card_entries

__all__ = ["OPSET", "load_model", "onnx", "opset_of", "with_card"]

OPSET = 17  # what quantisation and TensorRT handle best


def load_model(path: StrPath) -> onnx.ModelProto:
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


def opset_of(model: onnx.ModelProto) -> int:
    """The version of the standard operators that `model` uses."""
    return max(int(each.version) for each in model.opset_import if each.domain in ("", "ai.onnx"))
