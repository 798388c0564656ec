"""Rewrites an FP32 graph to compute in float16 wherever that is safe.

Products run in float16, and so do the simple operators between them. The rest stays in float32:
the pixels' normalisation, the vector's (a squared norm overflows float16), and any node that met
values near the ends of float16's range.
"""

import numpy as np

from reidsdk.deploy.graph import PRODUCTS, Graph, Levels
from reidsdk.models.onnx_package import onnx

_BETWEEN_PRODUCTS = frozenset(
    {"Add", "Sub", "Mul", "Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid"}
    | {"HardSwish", "Tanh", "Gelu", "BatchNormalization"}
    | {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"}
    | {"Concat", "Split", "Slice", "Pad", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
)
# float16 ends at 65,504 and loses digits under 6e-5; other crops may go further than those seen.
_SMALLEST_PEAK, _LARGEST_PEAK = 2.0**-10, 2.0**12


def to_half(graph: Graph, levels: dict[str, Levels]) -> int:
    """Changes `graph` in place, and returns how many tensors it now computes in float16."""

    def fits(name: str) -> bool:
        if name in graph.constants:
            return bool(np.abs(graph.constants[name]).max(initial=0) <= _LARGEST_PEAK)
        return levels[name].peak == 0 or _SMALLEST_PEAK <= levels[name].peak <= _LARGEST_PEAK

    inner = graph.leading_to(node for node in graph.nodes if node.op_type in PRODUCTS)
    made_half: set[str] = set()
    both: set[str] = set()
    nodes = []

    def convert(name: str, half: bool) -> str:
        """The name of the tensor in the type wanted, which is cast when first asked for."""
        result = f"{name}/half" if half else name
        if name in graph.constants:
            return (
                graph.constant(result, graph.constants[name].astype(np.float16)) if half else name
            )
        if half != (name in made_half) and name not in both:
            both.add(name)
            source = name if half else f"{name}/half"
            to = onnx.TensorProto.FLOAT16 if half else onnx.TensorProto.FLOAT
            nodes.append(onnx.helper.make_node("Cast", [source], [result], to=to))
        return result

    for node in graph.nodes:
        tensors = [name for name in (*node.input, *node.output) if name in graph.floats]
        follows = (
            node.op_type in _BETWEEN_PRODUCTS
            and node.output[0] in inner
            and not made_half.isdisjoint(node.input)
        )
        half = (node.op_type in PRODUCTS or follows) and all(map(fits, tensors))
        node.input[:] = [convert(n, half) if n in graph.floats else n for n in node.input]
        if half:
            made_half.update(graph.floats.intersection(node.output))
            node.output[:] = [f"{n}/half" if n in graph.floats else n for n in node.output]
        nodes.append(node)
    for name in graph.outputs:
        convert(name, half=False)
    graph.nodes = nodes
    return len(made_half)
