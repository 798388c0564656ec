"""Rewrites an FP32 graph to INT8, as QuantizeLinear and DequantizeLinear pairs.

The two targets need different graphs. TensorRT takes signed values with zero at 0 and a float
bias, and wants pairs only ahead of a product, since it fuses what follows. ONNX Runtime's CPU
kernels take unsigned activations and an integer bias, and run a node in integers only where pairs
stand on both sides of it. Without VNNI they add two products in 16 bits, which 8-bit weights
overflow, so weights there have 7.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.deploy.graph import Graph, Levels
from reidsdk.embedding.onnx_package import onnx

_CLAMPS = ("Relu", "Clip")
_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool")
_JOINS = ("Add", "Mul", "Concat")
_TINY = 1e-12
# Clipping costs far more than a coarser step, and other crops go further than those seen.
_HEADROOM = 1.1


def to_int8(graph: Graph, levels: dict[str, Levels], target: str) -> int:
    """Changes `graph` in place, and returns how many products it quantised."""
    if target == "cpu":
        _widen_constants(graph, levels)
        _pools_to_convolutions(graph, levels)
    products = [node for node in graph.nodes if _worth_rounding(graph, levels, node, target)]
    chosen = _choose_tensors(graph, products, target)
    steps: dict[str, tuple[np.float32, int]] = {}
    nodes: list[onnx.NodeProto] = []
    weighted = {node.output[0] for node in products}
    for node in graph.nodes:
        inputs, outputs = list(node.input), list(node.output)
        node.input[:] = [f"{name}/rounded" if name in chosen else name for name in inputs]
        if outputs[0] in weighted:
            nodes += _round_weights(graph, node, levels[inputs[0]], steps[inputs[0]][0], target)
        else:
            nodes.append(node)
        for name in (name for name in outputs if name in chosen):
            same = node.op_type == "MaxPool" and inputs[0] in chosen
            steps[name] = steps[inputs[0]] if same else _step(levels[name], target)
            nodes += _round_tensor(graph, name, *steps[name], target)
    graph.nodes = nodes
    return len(products)


def _widen_constants(graph: Graph, levels: dict[str, Levels]) -> None:
    """Repeats the pixels' means and scales along a row.

    The runtime keeps an INT8 graph's channels last, where it would apply them three at a time.
    """
    for node in graph.nodes:
        if node.op_type not in ("Add", "Sub", "Mul", "Div") or node.output[0] not in levels:
            continue
        shape = levels[node.output[0]].shape
        for place, name in enumerate(node.input):
            if len(shape) == 4 and name in graph.constants and graph.constants[name].size == 3:
                row = np.ones((shape[2], 1) if shape[3] == 3 else shape[3], np.float32)
                node.input[place] = graph.constant(
                    f"{node.output[0]}/row", graph.constants[name] * row
                )


def _pools_to_convolutions(graph: Graph, levels: dict[str, Levels]) -> None:
    """Writes average pools as depthwise convolutions, whose integer kernel is far faster."""
    for node in graph.nodes:
        if node.op_type != "AveragePool" or len(shape := levels[node.output[0]].shape) != 4:
            continue
        settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        padded = any(settings.get("pads", ())) or b"SAME" in settings.get("auto_pad", b"")
        if settings.pop("count_include_pad", 0) < padded or settings.pop("ceil_mode", 0):
            continue
        kernel = np.ones((shape[1], 1, *settings["kernel_shape"]), np.float32)
        weights = graph.constant(f"{node.output[0]}/kernel", kernel / kernel[0].size)
        inputs = [node.input[0], weights]
        node.CopyFrom(
            onnx.helper.make_node("Conv", inputs, node.output, group=shape[1], **settings)
        )


def _worth_rounding(
    graph: Graph, levels: dict[str, Levels], node: onnx.NodeProto, target: str
) -> bool:
    """Whether `node` is a product with weights that gains from integers.

    A convolution over one pooled cell, as in a gate, is little work and is sensitive.
    """
    if node.op_type not in ("Conv", "MatMul") or graph.activations(node) != node.input[:1]:
        return False
    rank = graph.constants[node.input[1]].ndim
    if node.op_type == "MatMul":
        return rank > 1 and target == "cpu"
    return rank == 4 and levels[node.input[0]].shape[2:] != (1, 1)


def _is_depthwise(graph: Graph, node: onnx.NodeProto) -> bool:
    weights = graph.constants[node.input[1]]
    return bool(weights.ndim == 4 and weights.shape[1] == 1 and _groups(node) == len(weights))


def _groups(node: onnx.NodeProto) -> int:
    return next((int(each.i) for each in node.attribute if each.name == "group"), 1)


def _by_input(node: onnx.NodeProto, weights: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """One value for each input channel, laid out to multiply a convolution's weights."""
    groups = _groups(node)
    return np.repeat(values.reshape(groups, -1), len(weights) // groups, axis=0)[..., None, None]


def _choose_tensors(graph: Graph, products: list[onnx.NodeProto], target: str) -> set[str]:
    """The activations that are rounded to 8 bits."""

    def clamped(name: str) -> str:
        readers = graph.consumers[name]
        return readers[0].output[0] if len(readers) == 1 and readers[0].op_type in _CLAMPS else name

    chosen = {node.input[0] for node in products}
    convolutions = [node for node in products if node.op_type == "Conv"]
    inner = graph.leading_to(products)
    written = {node.output[0] for node in convolutions}
    if target == "cpu":
        chosen.update(clamped(name) for name in written)
    for node in graph.nodes:
        inputs = graph.activations(node)
        if target == "cpu":
            whole = len(inputs) == len(node.input) and chosen.issuperset(inputs)
            if node.op_type in _POOLS + _JOINS and whole and node.output[0] in inner:
                chosen.add(clamped(node.output[0]))
        elif node.op_type == "Add" and len(inputs) == 2 and written.issuperset(inputs):
            chosen.add(inputs[1])  # One convolution takes the other's result as its residual.
        elif node.op_type in _POOLS and inputs:
            chosen.add(inputs[0])
    return chosen - graph.outputs


def _step(levels: Levels, target: str) -> tuple[np.float32, int]:
    """The distance between two levels, and the level that stands for zero."""
    low, high = (
        _HEADROOM * float(levels.low.min()),
        _HEADROOM * max(float(levels.high.max()), _TINY),
    )
    if target == "tensorrt":
        return np.float32(max(-low, high) / 127), 0
    step = (high - low) / 255
    return np.float32(step), round(-low / step)


def _round_tensor(
    graph: Graph, name: str, step: np.float32, zero: int, target: str
) -> list[onnx.NodeProto]:
    grid = [
        graph.constant(f"{name}/step", np.array(step)),
        graph.constant(f"{name}/zero", np.array(zero, np.uint8 if target == "cpu" else np.int8)),
    ]
    return [
        onnx.helper.make_node("QuantizeLinear", [name, *grid], [f"{name}/levels"]),
        onnx.helper.make_node("DequantizeLinear", [f"{name}/levels", *grid], [f"{name}/rounded"]),
    ]


def _stored(graph: Graph, name: str, levels: NDArray[Any], step: NDArray[Any]) -> onnx.NodeProto:
    """The node that makes the tensor `name` from integers, with a step for each row or for all."""
    parts = {"levels": levels, "step": step.astype(np.float32)}
    parts["zero"] = np.zeros(step.shape, levels.dtype)
    inputs = [graph.constant(f"{name}/{part}", value) for part, value in parts.items()]
    return onnx.helper.make_node("DequantizeLinear", inputs, [name], axis=0)


def _round_weights(
    graph: Graph, node: onnx.NodeProto, seen: Levels, input_step: np.float32, target: str
) -> list[onnx.NodeProto]:
    """The nodes that replace a product, whose input held `seen`."""
    name, weights = node.output[0], graph.constants[node.input[1]]
    top = 64 if target == "cpu" and not _is_depthwise(graph, node) else 127
    node.input[1] = f"{name}/weights"
    if node.op_type == "MatMul":
        # A stack of matrices can have only one step, so each column's own is applied afterwards.
        steps = np.maximum(np.abs(weights).max(axis=-2, keepdims=True) / top, _TINY)
        stored = _stored(
            graph, node.input[1], np.rint(weights / steps).astype(np.int8), np.ones(())
        )
        node.output[0] = f"{name}/unscaled"
        factors = [node.output[0], graph.constant(f"{name}/columns", steps)]
        return [stored, node, onnx.helper.make_node("Mul", factors, [name])]

    bias = graph.constants[node.input[2]] if any(node.input[2:]) else np.zeros(len(weights))
    steps = np.maximum(np.abs(weights).max(axis=(1, 2, 3)) / top, _TINY)
    steps = np.maximum(steps, np.abs(bias) / input_step / 2**30).astype(np.float32)  # bias in int32
    rounded = np.rint(weights / steps[:, None, None, None])
    # Inputs are not centred, so rounding the weights shifts each output's mean: shift it back.
    error = rounded * steps[:, None, None, None] - weights
    bias = bias - (error * _by_input(node, weights, seen.mean)).sum(axis=(1, 2, 3))
    nodes = [_stored(graph, node.input[1], rounded.astype(np.int8), steps)]
    node.input[2:] = [f"{name}/bias"]
    if target == "cpu":
        bias_steps = steps * input_step
        nodes.append(
            _stored(graph, node.input[2], np.rint(bias / bias_steps).astype(np.int32), bias_steps)
        )
    else:
        graph.constant(node.input[2], bias.astype(np.float32))
    return [*nodes, node]
