"""Rewrites that change no result in floats, and make a graph faster or truer in integers.

ONNX Runtime's CPU kernels keep every tensor in 8 bits with one step for all its channels. Their
one fast operator that treats channels apart is the depthwise convolution, so much becomes that.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.deploy.graph import Graph, Levels, attributes, by_input_channel
from reidsdk.models.onnx_package import onnx

# A channel that was faint on the crops seen may not be on others, which caps its gain at 1 / this.
_FAINTEST = 0.02
_BLOCK = 16  # the fast depthwise kernel takes whole blocks of channels
_CHANNEL_BY_CHANNEL = frozenset(
    {"Relu", "Clip", "Sigmoid", "HardSigmoid", "Add", "Mul", "MaxPool", "GlobalAveragePool"}
)


def to_integer_forms(graph: Graph, levels: dict[str, Levels], stem: set[str]) -> None:
    """Changes `graph`, and `levels` to match. The tensors in `stem` are to stay floats."""
    for node in graph.nodes:
        seen = levels.get(node.output[0])
        if seen is None or len(seen.shape) != 4:
            continue
        if node.op_type in ("Add", "Sub", "Mul", "Div"):
            _widen_constant(graph, node, seen.shape)
        elif node.output[0] in stem:
            continue
        elif node.op_type == "AveragePool":
            _convolve_pool(graph, node, seen.shape[1])
        elif node.op_type == "ReduceMean":
            _pool_mean(node, levels[node.input[0]].shape, seen.shape)
    for node in graph.nodes:
        if graph.is_depthwise(node) and node.output[0] not in stem:
            _pad_channels(graph, levels, node.input[0])
    for node in list(graph.nodes):
        if (
            node.output[0] not in stem
            and _has_weights(graph, node)
            and levels[node.input[0]].is_map
        ):
            _activate(graph, levels, node)


def spread_input(graph: Graph, levels: dict[str, Levels], reader: onnx.NodeProto) -> None:
    """Centres and evens the channels that a 1x1 convolution reads from a float activation.

    TensorRT's levels are symmetric, with one step for all channels. An activation's values are
    nearly all positive and its channels differ in size, so a faint one would get a few levels of
    the 255. The two nodes added here fuse with the activation, and the convolution undoes them.
    """
    source, weights = reader.input[0], graph.constants[reader.input[1]]
    writer = next(node for node in graph.nodes if source in node.output)
    before = [node for node in graph.nodes if writer.input[0] in node.output]
    in_floats = writer.op_type == "Mul" or (
        writer.op_type in ("Relu", "HardSwish", "Clip") and any(map(graph.is_depthwise, before))
    )
    plain = weights.shape[2:] == (1, 1) and not any(attributes(reader).get("pads", ()))
    if not (in_floats and plain and graph.readers(source) == [reader]):
        return
    seen = levels[source]
    middle, reach = (seen.high + seen.low) / 2, (seen.high - seen.low) / 2
    gain = (reach / (reach.max() or 1) + _FAINTEST) ** -0.7
    shift = _node("Sub", source, f"{source}/centred")
    scale = _node("Mul", shift.output[0], f"{source}/even")
    graph.set_input(shift, 1, middle[:, None, None])
    graph.set_input(scale, 1, gain[:, None, None])
    bias = graph.constants[reader.input[2]] if any(reader.input[2:]) else 0
    offset = (weights * by_input_channel(reader, weights, middle)).sum(axis=(1, 2, 3))
    graph.set_input(reader, 1, weights / by_input_channel(reader, weights, gain))
    graph.set_input(reader, 2, bias + offset)
    reader.input[0] = scale.output[0]
    graph.floats.update([*shift.output, *scale.output])
    graph.nodes[graph.nodes.index(reader) : graph.nodes.index(reader)] = [shift, scale]
    mean = (seen.mean - middle[:, None, None]) * gain[:, None, None]
    high = (reach * gain).astype(np.float32)
    levels[scale.output[0]] = Levels(-high, high, mean)


def _has_weights(graph: Graph, node: onnx.NodeProto) -> bool:
    return node.op_type == "Conv" and graph.activations(node) == node.input[:1]


def _widen_constant(graph: Graph, node: onnx.NodeProto, shape: tuple[int, ...]) -> None:
    """Repeats the pixels' means or scales along a row, or they are applied three at a time."""
    for place, name in enumerate(node.input):
        if name in graph.constants and graph.constants[name].size == 3:
            row = np.ones((shape[2], 1) if shape[3] == 3 else shape[3])
            graph.set_input(node, place, graph.constants[name] * row)


def _convolve_pool(graph: Graph, node: onnx.NodeProto, channels: int) -> None:
    settings = attributes(node)
    padded = any(settings.get("pads", ())) or b"SAME" in settings.get("auto_pad", b"")
    if settings.pop("count_include_pad", 0) >= padded and not settings.pop("ceil_mode", 0):
        kernel = np.ones((channels, 1, *settings["kernel_shape"]))
        node.CopyFrom(_node("Conv", node.input[0], node.output[0], group=channels, **settings))
        graph.set_input(node, 1, kernel / kernel[0].size)


def _pool_mean(node: onnx.NodeProto, before: tuple[int, ...], after: tuple[int, ...]) -> None:
    if after == (*before[:2], 1, 1):
        node.CopyFrom(_node("GlobalAveragePool", node.input[0], node.output[0]))


def _pad_channels(graph: Graph, levels: dict[str, Levels], name: str) -> None:
    """Adds idle channels to `name` and the tensors tied to it, if plain convolutions bound them."""
    shape = levels[name].shape
    if len(shape) != 4 or not (extra := -shape[1] % _BLOCK):
        return
    tied, count = {name}, 0
    while count < len(tied):
        count = len(tied)
        near = [node for node in graph.nodes if tied.intersection([*node.input, *node.output])]
        for node in near:
            if node.op_type in _CHANNEL_BY_CHANNEL or graph.is_depthwise(node):
                tied.update(graph.activations(node), node.output)

    def can_pad(node: onnx.NodeProto) -> bool:
        if _has_weights(graph, node):
            return graph.is_depthwise(node) or attributes(node).get("group", 1) == 1
        sizes = [graph.constants[each].size for each in node.input if each in graph.constants]
        return node.op_type in _CHANNEL_BY_CHANNEL and max(sizes, default=1) == 1

    alike = all(each in levels and levels[each].shape[:2] == shape[:2] for each in tied)
    if graph.outputs & tied or not (alike and all(map(can_pad, near))):
        return

    def padded(value: NDArray[Any], axis: int) -> NDArray[Any]:
        return np.pad(value, [(0, extra * (each == axis)) for each in range(value.ndim)])

    for node in (node for node in near if node.op_type == "Conv"):
        if graph.is_depthwise(node):
            next(each for each in node.attribute if each.name == "group").i += extra
        elif node.input[0] in tied:
            graph.set_input(node, 1, padded(graph.constants[node.input[1]], 1))
        for place, constant in enumerate(node.input):
            if place and constant and node.output[0] in tied:
                graph.set_input(node, place, padded(graph.constants[constant], 0))
    for each in tied:
        seen = levels[each]
        levels[each] = Levels(padded(seen.low, 0), padded(seen.high, 0), padded(seen.mean, 1))


def _activate(graph: Graph, levels: dict[str, Levels], writer: onnx.NodeProto) -> None:
    """Prepares a convolution and the activation after it, if that is none, ReLU or hard-swish."""
    linear = active = writer.output[0]
    readers = graph.readers(linear)
    kinds = [node.op_type for node in readers]
    gate = None
    if kinds == ["Relu"]:
        active = readers[0].output[0]
    elif kinds == ["HardSigmoid", "Mul"] and graph.readers(readers[0].output[0]) == readers[1:]:
        gate, active = _convolve_gate(graph, levels, readers[0]), readers[1].output[0]

    tensors, ends = _spread(graph, active)
    if not all(_has_weights(graph, node) for node in ends) or graph.outputs & tensors:
        return
    depthwise = all(graph.is_depthwise(node) for node in ends if levels[node.input[0]].is_map)
    if not (depthwise or gate):
        return
    # The writer brings its channels to one size, so that the faint ones get enough levels, and
    # each reader undoes that. A full convolution's weights share a step too, so there it goes
    # only part of the way.
    seen = levels[linear if gate else active]
    peaks = np.maximum(seen.high, -seen.low)
    gain = (peaks / (peaks.max() or 1) + _FAINTEST) ** (-1 if depthwise else -0.7)
    for place, name in enumerate(writer.input):
        if place and name:
            graph.set_input(writer, place, (graph.constants[name].T * gain).T)
    for node in [*ends, gate] if gate else ends:
        weights = graph.constants[node.input[1]]
        graph.set_input(node, 1, weights / by_input_channel(node, weights, gain))
    for name in {linear, *tensors}:
        seen = levels[name]
        levels[name] = Levels(seen.low * gain, seen.high * gain, seen.mean * gain[:, None, None])


def _spread(graph: Graph, name: str) -> tuple[set[str], list[onnx.NodeProto]]:
    """The tensors that scaling the channels of `name` scales alike, and their other readers."""
    tensors, ends = {name}, []
    for node in graph.nodes:
        scaled = [each for each in node.input if each in tensors]
        if len(scaled) == 1 and node.op_type in ("GlobalAveragePool", "MaxPool", "Mul"):
            tensors.add(node.output[0])
        elif scaled:
            ends.append(node)
    return tensors, ends


def _convolve_gate(graph: Graph, levels: dict[str, Levels], gate: onnx.NodeProto) -> onnx.NodeProto:
    """Writes a hard-swish's gate as a scaling, which is returned, and a clip."""
    settings = attributes(gate)
    slope, offset = settings.get("alpha", 0.2), settings.get("beta", 0.5)
    source, seen = gate.input[0], levels[gate.input[0]]
    line = f"{gate.output[0]}/line"
    scaling = _scaling(graph, source, line, np.full(seen.shape[1], slope), before=gate)
    graph.set_input(scaling, 2, np.full(seen.shape[1], offset))
    gate.CopyFrom(_node("Clip", line, gate.output[0]))
    graph.set_input(gate, 1, np.array(0))
    graph.set_input(gate, 2, np.array(1))
    if slope > 0:  # Under the gate's foot every value gives 0, so none there needs a level.
        levels[source] = replace(seen, low=np.maximum(seen.low, -offset / slope))
    return scaling


def _scaling(
    graph: Graph, source: str, result: str, factors: NDArray[Any], before: onnx.NodeProto
) -> onnx.NodeProto:
    """Inserts a convolution that multiplies each channel by its factor."""
    node = _node("Conv", source, result, group=len(factors), kernel_shape=(1, 1))
    graph.set_input(node, 1, factors.reshape(-1, 1, 1, 1))
    graph.floats.add(result)
    graph.nodes.insert(graph.nodes.index(before), node)
    return node


def _node(kind: str, source: str, result: str, **settings: Any) -> onnx.NodeProto:
    return onnx.helper.make_node(kind, [source], [result], **settings)
