"""Rewrites an FP32 graph to INT8, as QuantizeLinear and DequantizeLinear pairs.

The two targets need different graphs. TensorRT takes signed values with zero at 0 and a float
bias, and wants pairs only ahead of a product, since it fuses what follows. ONNX Runtime's CPU
kernels take unsigned activations and an integer bias, and run a node in integers only where pairs
stand on both sides of it. Without VNNI they add two products in 16 bits, which 8-bit weights
overflow, so weights there have 7.

Inputs are not centred, so rounding a product's weights shifts its mean; its bias shifts it back.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.deploy.graph import Graph, Levels, by_input_channel
from reidsdk.deploy.integer_forms import spread_input, to_integer_forms
from reidsdk.models.onnx_package import onnx

_CLAMPS = ("Relu", "Clip")
_GATES = ("Sigmoid", "HardSigmoid")
_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool")
_JOINS = ("Add", "Mul", "Concat")
_TINY = 1e-12
_NARROW = 32
_CPU_TOP = 64  # two products of 255 x 64 fit in 16 bits
# Clipping costs far more than a coarser step, and other crops go further than those seen.
_HEADROOM = 1.1


def to_int8(
    graph: Graph, levels: dict[str, Levels], target: str, spared: Collection[str] = ()
) -> int:
    """Changes `graph` in place, and returns how many products it quantised.

    The nodes that write the `spared` tensors stay in floats.
    """
    stem = _stem(graph).union(spared)
    if target == "cpu":
        to_integer_forms(graph, levels, stem)
    else:
        for node in list(graph.nodes):
            if node.output[0] not in stem and _worth_rounding(graph, levels, node, target):
                spread_input(graph, levels, node)
    body = [node for node in graph.nodes if node.output[0] not in stem]
    products = [node for node in body if _worth_rounding(graph, levels, node, target)]
    weighted = {node.output[0] for node in products}
    chosen = (_for_cpu if target == "cpu" else _for_tensorrt)(graph, products) - graph.outputs
    grids: dict[str, tuple[np.float32, int]] = {}
    nodes: list[onnx.NodeProto] = []
    for node in graph.nodes:
        inputs, outputs = list(node.input), list(node.output)
        if target == "cpu" or not graph.is_depthwise(node):
            node.input[:] = [f"{name}/rounded" if name in chosen else name for name in inputs]
        if outputs[0] in weighted and node.op_type == "MatMul":
            nodes += _round_matrices(graph, node, levels[inputs[0]])
        elif outputs[0] in weighted:
            nodes += _round_convolution(graph, node, levels[inputs[0]], grids[inputs[0]][0], target)
        else:
            nodes.append(node)
        for name in (name for name in outputs if name in chosen):
            same = node.op_type == "MaxPool" and inputs[0] in chosen
            grids[name] = grids[inputs[0]] if same else _grid(graph, node, levels[name], target)
            nodes += _round_tensor(graph, name, *grids[name], target)
    graph.nodes = nodes
    return len(products)


def _stem(graph: Graph) -> set[str]:
    """The tensors ahead of the first wide convolution, if there is one.

    Narrow convolutions are no faster in integers, and errors made this early grow the most.
    """
    for place, node in enumerate(graph.nodes):
        if node.op_type == "Conv" and len(graph.constants.get(node.input[1], ())) > _NARROW:
            return {name for earlier in graph.nodes[:place] for name in earlier.output}
    return set()


def _worth_rounding(
    graph: Graph, levels: dict[str, Levels], node: onnx.NodeProto, target: str
) -> bool:
    """Whether `node` is a product with weights that gains from integers.

    A convolution over one pooled cell, as in a gate, is little work and is sensitive. So, on a
    GPU, is a depthwise one.
    """
    if node.op_type not in ("Conv", "MatMul") or graph.activations(node) != node.input[:1]:
        return False
    if node.op_type == "MatMul":
        return graph.constants[node.input[1]].ndim > 1 and target == "cpu"
    return levels[node.input[0]].is_map and (target == "cpu" or not graph.is_depthwise(node))


def _for_cpu(graph: Graph, products: list[onnx.NodeProto]) -> set[str]:
    """The tensors on both sides of the convolutions, and of the simple nodes between them."""

    def clamped(name: str) -> str:
        readers = graph.readers(name)
        return readers[0].output[0] if len(readers) == 1 and readers[0].op_type in _CLAMPS else name

    chosen = {node.input[0] for node in products}
    chosen.update(clamped(node.output[0]) for node in products if node.op_type == "Conv")
    inner = graph.leading_to(products)
    gates = {node.output[0] for node in graph.nodes if node.op_type in _GATES}
    for node in graph.nodes:
        simple = node.op_type in _POOLS + _JOINS and node.output[0] in inner
        if simple and set(node.input) - gates <= chosen:
            chosen.update([*node.input, clamped(node.output[0])])
    return chosen


def _for_tensorrt(graph: Graph, products: list[onnx.NodeProto]) -> set[str]:
    """The inputs of convolutions and pools, and the residuals that a convolution adds."""
    chosen = {node.input[0] for node in products}
    written = {node.output[0] for node in products}
    for node in graph.nodes:
        if node.op_type == "Add" and written.issuperset(node.input):
            chosen.add(node.input[1])
        elif node.op_type in ("MaxPool", "AveragePool"):
            chosen.update(graph.activations(node))
    return chosen


def _grid(
    graph: Graph, writer: onnx.NodeProto, seen: Levels, target: str
) -> tuple[np.float32, int]:
    """The distance between two levels of `writer`'s output, and the level that stands for zero."""
    low, high = _HEADROOM * float(seen.low.min()), _HEADROOM * max(float(seen.high.max()), _TINY)
    if writer.op_type in _GATES:
        high = 1
    elif writer.op_type == "Clip" and writer.input[-1] in graph.constants and writer.input[2:]:
        # A clip that rounding does anyway is dropped, and no longer parts a node from its pair.
        high = min(high, float(graph.constants[writer.input[2]]) * (1 - 1e-6))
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


def _round_matrices(graph: Graph, node: onnx.NodeProto, seen: Levels) -> list[onnx.NodeProto]:
    """The nodes that replace a matrix product on the CPU, whose input held `seen`.

    A stack of matrices can have only one step, so each column's own is applied afterwards.
    """
    name, weights = node.output[0], graph.constants[node.input[1]]
    steps = np.maximum(np.abs(weights).max(axis=-2, keepdims=True) / _CPU_TOP, _TINY)
    rounded = np.rint(weights / steps)
    shift = np.atleast_2d(seen.mean @ (weights - rounded * steps)).mean(axis=-2, keepdims=True)
    shift = shift.mean(axis=tuple(range(shift.ndim - weights.ndim)))
    node.input[1], node.output[0] = f"{name}/weights", f"{name}/unscaled"
    scale = onnx.helper.make_node("Mul", node.output, [f"{name}/unshifted"])
    add = onnx.helper.make_node("Add", scale.output, [name])
    graph.set_input(scale, 1, steps)
    graph.set_input(add, 1, shift)
    return [_stored(graph, node.input[1], rounded.astype(np.int8), np.ones(())), node, scale, add]


def _round_convolution(
    graph: Graph, node: onnx.NodeProto, seen: Levels, input_step: np.float32, target: str
) -> list[onnx.NodeProto]:
    """The nodes that replace a convolution, whose input held `seen`."""
    name, weights = node.output[0], graph.constants[node.input[1]]
    top = _CPU_TOP if target == "cpu" and not graph.is_depthwise(node) else 127
    node.input[1] = f"{name}/weights"
    bias = graph.constants[node.input[2]] if any(node.input[2:]) else np.zeros(len(weights))
    steps = np.maximum(np.abs(weights).max(axis=(1, 2, 3)) / top, _TINY)
    steps = np.maximum(steps, np.abs(bias) / input_step / 2**30).astype(np.float32)  # bias in int32
    rounded = _round_kernels(weights / steps[:, None, None, None]).clip(-top, top)
    error = rounded * steps[:, None, None, None] - weights
    means = by_input_channel(node, weights, seen.mean.mean(axis=(0, 2, 3)))
    bias = bias - (error * means).sum(axis=(1, 2, 3))
    nodes = [_stored(graph, node.input[1], rounded.astype(np.int8), steps)]
    if target == "cpu":
        node.input[2:] = [f"{name}/bias"]
        steps = steps * input_step
        nodes.append(_stored(graph, node.input[2], np.rint(bias / steps).astype(np.int32), steps))
    else:
        graph.set_input(node, 2, bias)
    return [*nodes, node]


def _round_kernels(weights: NDArray[Any]) -> NDArray[Any]:
    """Rounds so that each kernel keeps its sum, since neighbouring cells hold much the same."""
    taps = weights.reshape(*weights.shape[:2], -1)
    floor = np.floor(taps)
    raised = np.rint((taps - floor).sum(axis=2, keepdims=True))
    place = np.argsort(np.argsort(floor - taps, axis=2), axis=2)
    rounded: NDArray[Any] = floor + (place < raised).astype(np.float32)
    return rounded.reshape(weights.shape)
