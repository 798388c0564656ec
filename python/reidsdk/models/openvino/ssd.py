"""The end of an SSD detector: its prior boxes, and the boxes that the network makes of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.models.openvino.layers import Builder, Layer, Tensor


def prior_boxes(layer: Layer, cells: NDArray[Any], picture: NDArray[Any]) -> NDArray[np.float64]:
    """Two rows: the edges of each cell's boxes as fractions of the picture, and their variances."""
    step = float(layer.settings.get("step", 0))
    layer.require(step and not layer.flag("clip"), "with clipping, or without one step")
    rows, columns = np.indices(cells.tolist())
    centres = (np.stack([columns, rows], -1)[:, :, None] + float(layer.settings["offset"])) * step
    halves = np.stack([layer.numbers("width"), layer.numbers("height")], -1) / 2
    edges = np.concatenate([centres - halves, centres + halves], -1) / np.tile(picture[::-1], 2)
    return np.stack([edges.ravel(), np.resize(layer.numbers("variance"), edges.size)])


def detection_output(
    builder: Builder, layer: Layer, offsets: Tensor, scores: Tensor, priors: NDArray[Any]
) -> None:
    """Gives every prior's `boxes` and `scores`. No shape then depends on what the picture shows."""
    usual = layer.flag("share_location") and layer.flag("normalized")
    centred = layer.settings["code_type"].endswith("CENTER_SIZE")
    layer.require(
        usual and centred and not layer.flag("variance_encoded_in_target"), "of this kind"
    )
    edges, variances = priors.reshape(2, -1, 4)
    count, sizes = len(edges), edges[:, 2:] - edges[:, :2]
    node = builder.node
    moves = node("Mul", node("Reshape", offsets, np.array([0, count, 4])), variances)
    shift, stretch = (
        node("Slice", moves, np.array([at]), np.array([at + 2]), np.array([2])) for at in (0, 2)
    )
    centres = node("Add", node("Mul", shift, sizes), edges[:, :2] + sizes / 2)
    halves = node("Mul", node("Exp", stretch), sizes / 2)
    boxes = node("Concat", node("Sub", centres, halves), node("Add", centres, halves), axis=2)
    shape = (0, count, scores.shape[1] // count)
    builder.give("boxes", boxes, (0, count, 4))
    builder.give("scores", node("Reshape", scores, np.array(shape)), shape)
    builder.values[layer.ports[0]] = Tensor("boxes", (0, count, 4))
