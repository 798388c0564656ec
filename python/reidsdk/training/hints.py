"""Hints (Romero et al. 2015): a teacher's last feature map, for its student to imitate as well.

A vector says what the teacher saw in a crop, and the map says where, so each crop teaches more.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from reidsdk.chunks import chunks
from reidsdk.embedding.backends.onnx_runtime import open_session, session_options
from reidsdk.embedding.backends.onnx_runtime_cuda import open_cuda_session
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME

_CPU_SHARE = 4  # crops whose maps fit the cache


def open_with_map(
    path: Path, gpu: int | None
) -> tuple[Callable[[NDArray[np.uint8]], list[NDArray[np.float32]]] | None, int]:
    """A function from crops to an ONNX model's vectors and last maps, and the maps' channels.

    A model with no late feature map, such as a transformer, gives None and 0.
    """
    model = onnx.load(path)
    if (last := _last_map(model)) is None:
        return None, 0
    model.graph.output.append(last)
    options = session_options(torch.get_num_threads())
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, copy := Path(folder, path.name))
        session = (
            open_session(copy, options) if gpu is None else open_cuda_session(copy, gpu, options)
        )

    def run(crops: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
        shares = chunks(crops, _CPU_SHARE if gpu is None else len(crops))
        found = [session.run([OUTPUT_NAME, last.name], {INPUT_NAME: each}) for each in shares]
        return [np.concatenate(each) for each in zip(*found, strict=True)]

    return run, _sizes(last)[1]


def _last_map(model: onnx.ModelProto) -> onnx.ValueInfoProto | None:
    """The last (N, C, h, w) value in the graph's second half that has the crop's proportions."""
    _, height, width, _ = _sizes(model.graph.input[0])
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    values: dict[str, onnx.ValueInfoProto] = {each.name: each for each in inferred}
    nodes = model.graph.node
    for value in (values.get(node.output[0]) for node in reversed(nodes[len(nodes) // 2 :])):
        if value and len(sizes := _sizes(value)) == 4:
            batch, _, rows, columns = sizes
            if not batch and min(sizes[1:]) > 1 and abs(rows * width / height - columns) < 1:
                return value
    return None


def _sizes(value: onnx.ValueInfoProto) -> list[int]:
    """A free size, as the batch's is, gives 0."""
    return [each.dim_value for each in value.type.tensor_type.shape.dim]


def hint_loss(ours: Tensor, theirs: Tensor) -> Tensor:
    """The share of the variance of `theirs` that `ours` leaves unexplained. Both are (N, C, H, W).

    Each place loses its mean over the batch first: the border's effect is most of a map's
    variance, and the same for every crop. `theirs` is then brought to a variance of 1, so that
    one learning rate suits every teacher.
    """
    theirs = functional.adaptive_avg_pool2d(theirs.float(), (ours.shape[2], ours.shape[3]))
    ours, theirs = (each.permute(0, 2, 3, 1).flatten(1) for each in (ours.float(), theirs))
    ours, theirs = (each - each.mean(0) for each in (ours, theirs))
    return functional.mse_loss(ours, theirs / theirs.std(correction=0).clamp(min=1e-6))
