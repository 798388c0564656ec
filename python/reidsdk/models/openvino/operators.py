"""The OpenVINO operators that Intel's re-identification and detection models use, in ONNX.

An IR file states every shape, so arithmetic on shapes is done here, once (`FOLDED`), and only
what depends on the picture becomes a node (`WRITTEN`). Biases and a normalisation's scale join
the node before them, which is the form that runtimes fuse and that INT8 conversion expects.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.models.openvino.layers import Builder, Layer, Tensor, Value
from reidsdk.models.openvino.ssd import detection_output, prior_boxes

_TYPES = {"f16": "<f2", "f32": "<f4", "i32": "<i4", "i64": "<i8"}
_AUTO_PADS = {"same_upper": "SAME_UPPER", "same_lower": "SAME_LOWER", "valid": "VALID"}


def _type(layer: Layer, setting: str) -> np.dtype[Any]:
    layer.require(layer.settings[setting] in _TYPES, f"of type {layer.settings[setting]}")
    return np.dtype(_TYPES[layer.settings[setting]])


def _const(builder: Builder, layer: Layer) -> None:
    shape, start = layer.shapes[0], int(layer.settings["offset"])
    values = np.frombuffer(builder.weights, _type(layer, "element_type"), math.prod(shape), start)
    builder.values[layer.ports[0]] = values.reshape(shape)


def _parameter(builder: Builder, layer: Layer) -> None:
    layer.require(_type(layer, "element_type").kind == "f", "that is not of floats")
    builder.graph.input.append(builder.port(layer.name, layer.shapes[0]))
    builder.values[layer.ports[0]] = Tensor(layer.name, layer.shapes[0])


def _result(builder: Builder, layer: Layer, source: Tensor) -> None:
    if source.name not in {each.name for each in builder.graph.output}:
        builder.give(layer.name, source, source.shape)


def _shape_of(builder: Builder, layer: Layer, source: Value) -> None:
    builder.values[layer.ports[0]] = np.array(source.shape, np.int64)


def _window(layer: Layer) -> dict[str, Any]:
    window: dict[str, Any] = {"strides": layer.integers("strides")}
    if automatic := _AUTO_PADS.get(layer.settings.get("auto_pad", "")):
        return window | {"auto_pad": automatic}
    return window | {"pads": layer.integers("pads_begin") + layer.integers("pads_end")}


def _convolution(builder: Builder, layer: Layer, source: Tensor, weights: NDArray[Any]) -> None:
    groups = len(weights) if layer.kind == "GroupConvolution" else 1
    weights = weights.reshape(-1, *weights.shape[1 - len(source.shape) :])
    settings = {"dilations": layer.integers("dilations"), "kernel_shape": weights.shape[2:]}
    builder.write(layer, "Conv", source, weights, group=groups, **settings, **_window(layer))


def _pool(builder: Builder, layer: Layer, source: Tensor) -> None:
    settings = _window(layer) | {"kernel_shape": layer.integers("kernel")}
    settings["ceil_mode"] = int(layer.settings.get("rounding_type", "floor") != "floor")
    if layer.kind == "AvgPool":
        settings["count_include_pad"] = int(not layer.flag("exclude-pad"))
    elif "dilations" in layer.settings:
        settings["dilations"] = layer.integers("dilations")
    builder.write(layer, {"AvgPool": "AveragePool"}.get(layer.kind, "MaxPool"), source, **settings)


def _arithmetic(builder: Builder, layer: Layer, first: Value, second: Value) -> None:
    adds = layer.kind == "Add"
    if isinstance(first, Tensor) and isinstance(second, np.ndarray):
        by_channel = (1, first.shape[1], *[1] * (len(first.shape) - 2))
        node = builder.sole_writer(first, "Conv", "InstanceNormalization")
        if node and second.shape == by_channel:
            if node.op_type == "Conv":
                place = 2 if adds and len(node.input) == 2 else None
            else:  # a scale commutes with no bias, so it must come first
                place = 2 if adds else 1
                place = place if all(n.startswith("unit") for n in node.input[place:]) else None
            if place:
                node.input[place : place + 1] = [builder.name_of(second.ravel())]
                return builder.absorb(layer, node)
    return builder.write(layer, "Add" if adds else "Mul", first, second)


def _mvn(builder: Builder, layer: Layer, source: Tensor, axes: NDArray[Any] | None = None) -> None:
    rank, channels = len(source.shape), source.shape[1]
    spatial = axes is None or sorted(axes % rank) == list(range(2, rank))
    layer.require(spatial and rank > 2 and not layer.flag("across_channels"), "across channels")
    inside = layer.settings.get("eps_mode", "inside_sqrt").lower() == "inside_sqrt"
    layer.require(layer.flag("normalize_variance") and inside, "other than by sqrt(variance + eps)")
    neutral = [builder.name_of(np.full(channels, value), prefix="unit") for value in (1.0, 0.0)]
    epsilon = float(layer.settings["eps"])
    builder.write(layer, "InstanceNormalization", source, *neutral, epsilon=epsilon)


def _reduce_mean(builder: Builder, layer: Layer, source: Tensor, axes: NDArray[Any]) -> None:
    over = sorted((axes.ravel() % len(source.shape)).tolist())
    if layer.flag("keep_dims") and over == list(range(2, len(source.shape))):
        builder.write(layer, "GlobalAveragePool", source)
    else:
        builder.write(layer, "ReduceMean", source, axes=over, keepdims=int(layer.flag("keep_dims")))


def _reshape(builder: Builder, layer: Layer, source: Tensor, *_: Value) -> None:
    batch, *sides = layer.shapes[0]
    layer.require(batch == source.shape[0], "that moves the batch")
    layer.require(min(sides, default=1) > 0, "on pictures of any size")
    builder.write(layer, "Reshape", source, np.array([0, *sides]))


def _prelu(builder: Builder, layer: Layer, source: Tensor, slope: NDArray[Any]) -> None:
    if slope.size == 1:
        return builder.write(layer, "LeakyRelu", source, alpha=float(slope.item()))
    if slope.shape == source.shape[1:2]:
        slope = slope.reshape(-1, *[1] * (len(source.shape) - 2))
    return builder.write(layer, "PRelu", source, slope)


def _matmul(builder: Builder, layer: Layer, source: Tensor, weights: Value) -> None:
    plain = isinstance(weights, np.ndarray) and not layer.flag("transpose_a")
    layer.require(plain, "other than by constant weights")
    matrix = np.asarray(weights)
    matrix = matrix.swapaxes(-1, -2) if layer.flag("transpose_b") else matrix
    builder.write(layer, "MatMul", source, matrix)


def _split(builder: Builder, layer: Layer, source: Tensor, axis: NDArray[Any]) -> None:
    builder.write(layer, "Split", source, axis=int(axis.item()))
    builder.graph.node[-1].output[:] = layer.ports
    builder.values.update(zip(layer.ports, map(Tensor, layer.ports, layer.shapes), strict=True))


def _convert(builder: Builder, layer: Layer, source: Tensor) -> None:
    layer.require(_type(layer, "destination_type").kind == "f", "to integers")
    builder.write(layer, "Identity", source)


def _strided_slice(layer: Layer, source: NDArray[Any], *bounds: NDArray[Any]) -> NDArray[Any]:
    masks = ("begin_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")

    layer.require(source.ndim == 1 and not any(any(layer.integers(m)) for m in masks), "with masks")
    start, _, step = (int(each.item()) for each in bounds)  # the shape gives the end
    return source[start::step][: layer.shapes[0][0]]


def _reshaped(layer: Layer, source: NDArray[Any], *_: NDArray[Any]) -> NDArray[Any]:
    return source.reshape(layer.shapes[0])


def _converted(layer: Layer, source: NDArray[Any]) -> NDArray[Any]:
    return source.astype(_type(layer, "destination_type"))


def _gathered(_: Layer, source: NDArray[Any], rows: NDArray[Any], axis: NDArray[Any]) -> Any:
    return np.asarray(source.take(rows, axis.item()))


def _same(kind: str, *settings: str) -> Callable[..., None]:
    def write(builder: Builder, layer: Layer, *inputs: Value) -> None:
        builder.write(layer, kind, *inputs, **{s: int(layer.settings[s]) for s in settings})

    return write


def _transpose(builder: Builder, layer: Layer, source: Tensor, order: NDArray[Any]) -> None:
    layer.require(order.size and order[0] == 0, "that moves the batch")
    builder.write(layer, "Transpose", source, perm=order.tolist())


WRITTEN: dict[str, Callable[..., None]] = {
    "Add": _arithmetic,
    "AvgPool": _pool,
    "Concat": _same("Concat", "axis"),
    "Const": _const,
    "Convert": _convert,
    "Convolution": _convolution,
    "DetectionOutput": detection_output,
    "GroupConvolution": _convolution,
    "MVN": _mvn,
    "MatMul": _matmul,
    "MaxPool": _pool,
    "Multiply": _arithmetic,
    "PReLU": _prelu,
    "Parameter": _parameter,
    "ReLU": _same("Relu"),
    "ReduceMean": _reduce_mean,
    "Reshape": _reshape,
    "Result": _result,
    "ShapeOf": _shape_of,
    "Sigmoid": _same("Sigmoid"),
    "SoftMax": _same("Softmax", "axis"),
    "Split": _split,
    "Squeeze": _reshape,
    "Transpose": _transpose,
    "Unsqueeze": _reshape,
}

FOLDED: dict[str, Callable[..., NDArray[Any]]] = {
    "Concat": lambda layer, *parts: np.concatenate(parts, int(layer.settings["axis"])),
    "Convert": _converted,
    "Gather": _gathered,
    "PriorBoxClustered": prior_boxes,
    "Range": lambda layer, *bounds: np.arange(*(each.item() for each in bounds)),
    "Reshape": _reshaped,
    "Squeeze": _reshaped,
    "StridedSlice": _strided_slice,
    "Unsqueeze": _reshaped,
}
