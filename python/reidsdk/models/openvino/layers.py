"""An IR file's layers in running order, and the ONNX graph that is built from them."""

from collections import Counter
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from reidsdk.models.onnx_package import onnx

_VERSIONS = ("10", "11")


@dataclass(frozen=True)
class Layer:
    """`sources` name the ports that it reads, and `ports` its own, whose shapes are `shapes`."""

    kind: str
    name: str
    settings: dict[str, str]
    sources: list[str]
    ports: list[str]
    shapes: list[tuple[int, ...]]

    def integers(self, name: str) -> list[int]:
        """A setting that lists whole numbers."""
        return [int(each) for each in self.settings[name].split(",") if each]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A setting that lists numbers."""
        return np.array(self.settings[name].split(","), np.float64)

    def flag(self, name: str) -> bool:
        """A setting that is true or false; one that is absent is false."""
        return self.settings.get(name, "").lower() in ("1", "true")

    def require(self, holds: object, otherwise: str) -> None:
        """Refuses a form of this operator that is not written here."""
        if not holds:
            raise NotImplementedError(f"{self.kind} {otherwise}")


@dataclass(frozen=True)
class Tensor:
    """A value that depends on the picture. Its first side is the batch."""

    name: str
    shape: tuple[int, ...]


Value: TypeAlias = Tensor | NDArray[Any]


def read_layers(path: Path) -> list[Layer]:
    """Each layer comes after those that it reads."""
    root = ElementTree.parse(path).getroot()
    if root.tag != "net" or root.get("version") not in _VERSIONS:
        raise ValueError(f"its version is {root.get('version')}, not {' or '.join(_VERSIONS)}")
    edges = {
        (edge["to-layer"], edge["to-port"]): f"{edge['from-layer']}:{edge['from-port']}"
        for edge in (each.attrib for each in root.iterfind("edges/edge"))
    }
    layers = {}
    for each in root.iterfind("layers/layer"):
        number, outputs = each.attrib["id"], each.findall("output/port")
        layers[number] = Layer(
            each.attrib["type"],
            each.attrib["name"],
            {key: text for data in each.iterfind("data") for key, text in data.attrib.items()},
            [edges[number, port.attrib["id"]] for port in each.iterfind("input/port")],
            [f"{number}:{port.attrib['id']}" for port in outputs],
            [tuple(int(side.text or "") for side in port.iterfind("dim")) for port in outputs],
        )
    # Depth first, so that a runtime which keeps the order holds few feature maps at a time.
    before = {n: [port.split(":")[0] for port in layer.sources] for n, layer in layers.items()}
    TopologicalSorter(before).prepare()  # raises on a cycle
    order: dict[str, Layer] = {}
    pending = list(reversed(layers))
    while pending:
        if waiting := [each for each in before[pending[-1]] if each not in order]:
            pending += reversed(waiting)
        else:
            order[pending[-1]] = layers[pending[-1]]
            pending.pop()
    return list(order.values())


class Builder:
    """The ONNX `graph` so far, and the `values` of the ports that have been read."""

    def __init__(self, weights: bytes, layers: list[Layer]) -> None:
        self.weights = weights
        self.graph = onnx.GraphProto(name="network")
        self.values: dict[str, Value] = {}
        self._readers = Counter(source for layer in layers for source in layer.sources)
        self._writers: dict[str, onnx.NodeProto] = {}

    def node(self, kind: str, *inputs: Value | str, name: str = "", **attributes: Any) -> str:
        """Adds a node, and returns its output's name."""
        name = name or f"step{len(self.graph.node)}"
        names = [self.name_of(each) for each in inputs]
        self.graph.node.append(onnx.helper.make_node(kind, names, [name], name, **attributes))
        self._writers[name] = self.graph.node[-1]
        return name

    def write(self, layer: Layer, kind: str, *inputs: Value | str, **attributes: Any) -> None:
        """Adds the node that gives `layer`'s output."""
        name = self.node(kind, *inputs, name=layer.ports[0], **attributes)
        self.values[name] = Tensor(name, layer.shapes[0])

    def name_of(self, value: Value | str, prefix: str = "constant") -> str:
        """The name of a value in the graph, to which a constant is added."""
        if not isinstance(value, np.ndarray):
            return value if isinstance(value, str) else value.name
        name = f"{prefix}{len(self.graph.initializer)}"
        value = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        self.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
        return name

    def sole_writer(self, source: Tensor, *kinds: str) -> onnx.NodeProto | None:
        """The node that wrote `source`, if it is of `kinds` and has one reader."""
        node = self._writers.get(source.name)
        return node if node and node.op_type in kinds and self._readers[source.name] == 1 else None

    def absorb(self, layer: Layer, node: onnx.NodeProto) -> None:
        """Makes `node`, which now does `layer`'s work too, give `layer`'s output."""
        node.output[0] = name = layer.ports[0]
        self._writers[name], self.values[name] = node, Tensor(name, layer.shapes[0])

    def drop_unread(self) -> None:
        """Removes the constants that others have replaced."""
        read = {name for node in self.graph.node for name in node.input}
        for constant in [each for each in self.graph.initializer if each.name not in read]:
            self.graph.initializer.remove(constant)

    def port(self, name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
        """A float input or output of the graph, with a free batch size."""
        sides = ["batch", *(side if side > 0 else None for side in shape[1:])]
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sides)

    def give(self, name: str, source: Value | str, shape: tuple[int, ...]) -> None:
        """Makes `source` an output of the graph."""
        self.graph.output.append(self.port(self.node("Identity", source, name=name), shape))
