"""An FP32 graph made ready for rewriting: its weights, its wiring and its values on real crops."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.embedding.backends.onnx_runtime import cpu_session, onnxruntime, session_options
from reidsdk.models.onnx_package import onnx, opset_of
from reidsdk.progress import Progress

PRODUCTS = ("Conv", "Gemm", "MatMul")
_PER_CHANNEL_OPSET = 13


@dataclass(frozen=True)
class Levels:
    """What a tensor held: each channel's extremes, and its mean value for one crop."""

    low: NDArray[np.float32]
    high: NDArray[np.float32]
    mean: NDArray[np.float32]

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's shape for one crop."""
        return self.mean.shape

    @property
    def peak(self) -> float:
        """The largest magnitude."""
        return float(max(-self.low.min(), self.high.max()))

    @property
    def is_map(self) -> bool:
        """Whether the tensor has channels, rows and columns, and more than one cell."""
        return len(self.shape) == 4 and self.shape[2:] != (1, 1)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """A node's settings by name."""
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def by_input_channel(
    node: onnx.NodeProto, weights: NDArray[Any], values: NDArray[Any]
) -> NDArray[Any]:
    """One value for each input channel, laid out to multiply a convolution's weights."""
    groups = attributes(node).get("group", 1)
    return np.repeat(values.reshape(groups, -1), len(weights) // groups, axis=0)[..., None, None]


def _session(model: onnx.ModelProto, level: Any, save_to: str = "") -> Any:
    options = session_options(None)
    options.graph_optimization_level = level
    options.optimized_model_filepath = save_to
    return cpu_session(model.SerializeToString(), options)


class Graph:
    """`nodes` run in order and may be replaced; `constants` holds every weight by name."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = onnx.shape_inference.infer_shapes(_folded(model))
        graph = self._model.graph
        self.nodes: list[onnx.NodeProto] = list(graph.node)
        self.outputs = {each.name for each in graph.output}
        self.constants: dict[str, NDArray[Any]] = {
            each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer
        }
        self.floats = {name for name, value in self.constants.items() if value.dtype == np.float32}
        self.floats.update(
            each.name
            for each in (*graph.input, *graph.value_info, *graph.output)
            if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        )
        del graph.initializer[:], graph.value_info[:]

    def readers(self, name: str) -> list[onnx.NodeProto]:
        """The nodes that read a tensor, in order."""
        return [node for node in self.nodes if name in node.input]

    def is_depthwise(self, node: onnx.NodeProto) -> bool:
        """Whether `node` convolves each channel with one constant kernel of its own."""
        if node.op_type != "Conv" or (weights := self.constants.get(node.input[1])) is None:
            return False
        return len(weights) > 1 and weights.shape[:2] == (attributes(node).get("group", 1), 1)

    def activations(self, node: onnx.NodeProto) -> list[str]:
        """The node's float inputs that depend on the crops."""
        return [name for name in node.input if name in self.floats and name not in self.constants]

    def leading_to(self, ends: Iterable[onnx.NodeProto]) -> set[str]:
        """The tensors from which any of the nodes `ends` is computed."""
        found = {name for node in ends for name in self.activations(node)}
        for node in reversed(self.nodes):
            if found.intersection(node.output):
                found.update(self.activations(node))
        return found

    def constant(self, name: str, value: NDArray[Any]) -> str:
        """Adds a constant, and returns its name."""
        self.constants[name] = value
        return name

    def set_input(self, node: onnx.NodeProto, place: int, value: NDArray[Any]) -> None:
        """Gives `node` a float constant of its own, as other nodes may share the one it has."""
        name = self.constant(f"{node.output[0]}/input{place}", value.astype(np.float32))
        node.input[place : place + 1] = [name]

    def measure(self, crops: NDArray[Any], progress: Progress | None) -> dict[str, Levels]:
        """Every float tensor's levels, from one run for each crop."""
        model = self.to_model()
        source = model.graph.input[0].name
        written = (name for node in self.nodes for name in node.output)
        names = [name for name in (source, *written) if name in self.floats]
        model.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in names if name not in self.outputs
        )
        session = _session(model, onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL)
        seen: dict[str, Levels] = {}
        for done, crop in enumerate(crops, 1):
            values = session.run(names, {source: crop[None]})
            for name, value in zip(names, values, strict=True):
                rows = value.reshape(value.shape[1] if value.ndim == 4 else 1, -1)
                low, high = rows.min(axis=1, initial=0), rows.max(axis=1, initial=0)
                mean = value / len(crops)
                if past := seen.get(name):
                    low, high = np.minimum(low, past.low), np.maximum(high, past.high)
                    mean += past.mean
                seen[name] = Levels(low, high, mean)
            if progress:
                progress(done, len(crops))
        return seen

    def run(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The graph's vectors, each node computed in floats as the ONNX standard has it."""
        session = _session(self.to_model(), onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL)
        source = self._model.graph.input[0].name
        return np.concatenate([session.run(None, {source: crop[None]})[0] for crop in crops])

    def to_model(self) -> onnx.ModelProto:
        """The graph as it now stands, without the constants that no node reads."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        del model.graph.node[:]
        model.graph.node.extend(self.nodes)
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(self.constants[name], name)
            for name in dict.fromkeys(name for node in self.nodes for name in node.input)
            if name in self.constants
        )
        return model


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """`model` with constants and batch norms folded, still in standard operators alone."""
    if opset_of(model) < _PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "folded.onnx"))
        _session(model, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC, path)
        folded = onnx.load(path)
    del folded.opset_import[:], folded.graph.value_info[:]
    folded.opset_import.extend(model.opset_import)
    return folded
