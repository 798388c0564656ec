"""Puts the preprocessing that another project's network expects into its graph."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk import _core
from reidsdk.errors import InputError, ModelError
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME
from reidsdk.models.onnx_package import onnx, opset_of

FLOATS: dict[int, str] = {onnx.TensorProto.FLOAT: "fp32", onnx.TensorProto.FLOAT16: "fp16"}


@dataclass(frozen=True)
class Preprocessing:
    """A model's input is (pixel / 255 * white - mean) / std, with channels in `color`'s order."""

    white: float
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    color: str = "rgb"

    def __post_init__(self) -> None:
        if self.color not in ("rgb", "bgr"):
            raise InputError(f"color is {self.color!r}; give the model's order, 'rgb' or 'bgr'")
        if self.white not in (1, 255):
            raise InputError(f"white is {self.white}; give 1 or 255, the value of a white pixel")
        mean, std = self.mean, self.std
        if len(mean) != 3 or len(std) != 3 or not np.isfinite([mean, std]).all() or min(std) <= 0:
            raise InputError(f"mean is {mean} and std {std}; give three numbers each, std above 0")
        in_bytes = max(*mean, *std) > 1
        if (any(mean) or set(std) != {1}) and in_bytes != (self.white == 255):
            raise InputError(
                f"mean {mean} and std {std} do not suit pixels from 0 to {self.white:g}; "
                f"give white as {255 if in_bytes else 1}"
            )


PROJECTS = {
    "torchreid": Preprocessing(1, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "fast-reid": Preprocessing(255),  # its exported graphs normalise for themselves
    "intel": Preprocessing(255, color="bgr"),  # Open Model Zoo's do too
}


@dataclass(frozen=True)
class Ports:
    """How pictures go into a graph and vectors come out. `batch` is None where any will do."""

    input: str
    output: str
    element: int
    batch: int | None
    planar: bool
    height: int
    width: int


def find_ports(
    model: onnx.ModelProto, source: object, size: tuple[int, int] | None, tensor: str | None
) -> Ports:
    """Raises unless the graph takes pictures alone, of a known size, and has a known output."""
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    if len(inputs) != 1:
        names = [each.name for each in inputs]
        raise ModelError(f"{source}: its inputs are {names}; it must take pictures alone")
    outputs = [each.name for each in model.graph.output]
    if tensor not in outputs and (tensor is not None or len(outputs) != 1):
        raise InputError(f"{source}: its outputs are {outputs}; name the vectors' with --tensor")
    kind = inputs[0].type.tensor_type
    shape = [each.dim_value if each.dim_value > 0 else None for each in kind.shape.dim]
    if kind.elem_type not in FLOATS or len(shape) != 4 or not {3, None} & {shape[1], shape[3]}:
        raise ModelError(
            f"{source}: it takes {onnx.helper.printable_type(inputs[0].type)} {shape}; it must "
            "take floats as (N, 3, height, width) or (N, height, width, 3)"
        )
    planar = shape[3] != 3
    own = shape[2:] if planar else shape[1:3]
    height, width = size or own
    if height is None or width is None:
        raise InputError(f"{source}: it takes any size; give --size, such as 256x128, as trained")
    if own[0] not in (None, height) or own[1] not in (None, width):
        raise InputError(f"{source}: its height and width are {own}, not {size}; leave --size out")
    if min(height, width) < 1 or max(height, width) > _core.MAX_CROP_SIDE:
        raise InputError(f"size is {height}x{width}; each side must be 1 to {_core.MAX_CROP_SIDE}")
    output = tensor or outputs[0]
    return Ports(inputs[0].name, output, kind.elem_type, shape[0], planar, height, width)


def fingerprint(network: bytes, ports: Ports, declared: Preprocessing) -> str:
    """Names a network's bytes, together with all else that decides its vectors."""
    digest = hashlib.sha256(network)
    numbers = [declared.white, *declared.mean, *declared.std]
    digest.update(np.array([*numbers, ports.height, ports.width], "<f4").tobytes())
    digest.update(f"{declared.color} {ports.output}".encode())
    return digest.hexdigest()[:32]


def surround(
    network: onnx.ModelProto, ports: Ports, declared: Preprocessing, dimension: int
) -> onnx.ModelProto:
    """Puts the preprocessing before the network, and the scaling to unit length after it."""
    model = onnx.compose.add_prefix(network, "network/", rename_functions=False)
    graph, node, float32 = model.graph, onnx.helper.make_node, onnx.TensorProto.FLOAT
    constants: dict[str, NDArray[Any]] = {}

    # TensorRT takes uint8 only into a cast.
    before = [node("Cast", [INPUT_NAME], ["step0"], to=float32)]

    def then(operator: str, *operands: str, **attributes: Any) -> None:
        step = len(before)
        before.append(node(operator, [f"step{step - 1}", *operands], [f"step{step}"], **attributes))

    if ports.planar:
        then("Transpose", perm=[0, 3, 1, 2])
    if declared.color == "bgr":
        constants["reversed"] = np.array([2, 1, 0], np.int64)
        then("Gather", "reversed", axis=1 if ports.planar else 3)
    shape, level = (3, 1, 1) if ports.planar else (3,), 255 / declared.white
    if any(declared.mean):
        constants["mean"] = (np.reshape(declared.mean, shape) * level).astype(np.float32)
        then("Sub", "mean")
    constants["scale"] = (1 / (np.reshape(declared.std, shape) * level)).astype(np.float32)
    then("Mul", "scale")
    if ports.element != float32:
        then("Cast", to=ports.element)
    before[-1].output[0] = f"network/{ports.input}"

    length = node("ReduceL2", ["flat"], ["length"], axes=[1])
    if opset_of(model) >= 18:
        constants["axes"] = np.array([1], np.int64)
        length = node("ReduceL2", ["flat", "axes"], ["length"])
    constants["rows"] = np.array([-1, dimension], np.int64)
    after = [
        node("Cast", [f"network/{ports.output}"], ["raw"], to=float32),
        node("Reshape", ["raw", "rows"], ["flat"]),
        length,
        node("Div", ["flat", "length"], [OUTPUT_NAME]),
    ]

    nodes = [*before, *graph.node, *after]
    for field in ("node", "input", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    port = onnx.helper.make_tensor_value_info
    crops: list[str | int] = ["batch", ports.height, ports.width, 3]
    graph.input.append(port(INPUT_NAME, onnx.TensorProto.UINT8, crops))
    graph.output.append(port(OUTPUT_NAME, float32, ["batch", dimension]))
    model.ir_version = max(model.ir_version, 8)  # older files must list weights as inputs
    return model
