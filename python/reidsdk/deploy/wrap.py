"""Wraps another project's ONNX model, and the preprocessing that it expects, in our format."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk import _core
from reidsdk.datasets import SAMPLES
from reidsdk.deploy.agreement import compare
from reidsdk.embedding.backends.onnx_runtime import one_line, onnxruntime, session_options
from reidsdk.embedding.images import Color, check_color, find_images, load_crops
from reidsdk.errors import InputError, ModelError
from reidsdk.files import replacing
from reidsdk.models.card import INPUT_NAME, METADATA_KEY, OUTPUT_NAME, ModelCard
from reidsdk.models.onnx_package import load_model, onnx, with_card

_OPSET = 17  # what quantisation and TensorRT handle best
_FLOATS: dict[int, str] = {onnx.TensorProto.FLOAT: "fp32", onnx.TensorProto.FLOAT16: "fp16"}


@dataclass(frozen=True)
class Preprocessing:
    """A model's input is (pixel / 255 * white - mean) / std, with channels in `color`'s order."""

    white: float
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    color: Color = "rgb"

    def __post_init__(self) -> None:
        check_color(self.color)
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
}


@dataclass(frozen=True)
class _Ports:
    """How pictures go into a graph and vectors come out. `batch` is None where any will do."""

    input: str
    output: str
    element: int
    batch: int | None
    planar: bool
    height: int
    width: int


def wrap(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    preprocessing: Preprocessing,
    *,
    size: tuple[int, int] | None = None,
    tensor: str | None = None,
    training_data: str = "",
    terms: str = "",
) -> ModelCard:
    """Writes `source` as a model file, having checked that it gives the original's vectors.

    `size` (height, width) is needed if the graph leaves it open, and `tensor` if the graph has
    several outputs. A fixed batch size is freed.
    """
    original = load_model(source)
    if any(entry.key == METADATA_KEY for entry in original.metadata_props):
        raise ModelError(f"{source}: it is a reidsdk model already, so open it as it is")
    if Path(output).exists() and Path(output).samefile(source):
        raise InputError(f"{output} is the model being wrapped; write to another file")
    ports = _find_ports(original, source, size, tensor)
    if any(preprocessing.mean) and _subtracts_mean(original, ports):
        raise InputError(
            f"{source}: its graph subtracts a mean itself, so it would be normalised twice; "
            "declare no mean or std, as `--like fast-reid` does"
        )
    crops = load_crops(find_images(SAMPLES / "queries")[:7], ports.height, ports.width)
    expected = _original_vectors(original, source, ports, preprocessing, crops)
    digest = hashlib.sha256(original.graph.SerializeToString())
    numbers = [preprocessing.white, *preprocessing.mean, *preprocessing.std]
    digest.update(np.array([*numbers, ports.height, ports.width], "<f4").tobytes())
    digest.update(f"{preprocessing.color} {ports.output}".encode())
    card = ModelCard(
        Path(source).stem,
        digest.hexdigest()[:32],
        ports.height,
        ports.width,
        expected.shape[1],
        precision=_FLOATS[ports.element],
        training_data=training_data,
        terms=terms,
    )
    reason = ""
    for network in _with_any_batch(original, ports):
        model = with_card(_surround(network, ports, preprocessing, card.dimension), card)
        data = model.SerializeToString()
        try:
            session = _session(data)
            parts = [session.run(None, {INPUT_NAME: part})[0] for part in np.split(crops, [1, 3])]
            agreement = compare(expected, np.concatenate(parts))
        except Exception as error:  # the runtime's errors share no other base
            reason = one_line(error)
            continue
        if agreement.within(card.precision):
            with replacing(output, personal=False) as partial:
                partial.write_bytes(data)
            return card
        reason = str(agreement)
    raise ModelError(
        f"{source}: its vectors change, or it fails, with another batch size; export it again in "
        f"evaluation mode with a dynamic batch axis ({reason})"
    )


def _find_ports(
    model: onnx.ModelProto, source: object, size: tuple[int, int] | None, tensor: str | None
) -> _Ports:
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
    if kind.elem_type not in _FLOATS or len(shape) != 4 or not {3, None} & {shape[1], shape[3]}:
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
    return _Ports(inputs[0].name, output, kind.elem_type, shape[0], planar, height, width)


def _subtracts_mean(model: onnx.ModelProto, ports: _Ports) -> bool:
    name = ports.input
    for node in model.graph.node:
        if name in node.input:
            if node.op_type not in ("Cast", "Identity", "Transpose", "Mul", "Div"):
                return bool(node.op_type == "Sub")
            name = node.output[0]
    return False


def _session(model: bytes) -> Any:
    return onnxruntime.InferenceSession(model, session_options(None), ["CPUExecutionProvider"])


def _original_vectors(
    model: onnx.ModelProto,
    source: object,
    ports: _Ports,
    declared: Preprocessing,
    crops: NDArray[np.uint8],
) -> NDArray[np.float64]:
    """Runs the untouched graph as its own project would."""
    ordered = crops[..., ::-1] if declared.color == "bgr" else crops
    pixels = (ordered / 255 * declared.white - np.array(declared.mean)) / np.array(declared.std)
    pixels = pixels.astype(onnx.helper.tensor_dtype_to_np_dtype(ports.element))
    pixels = pixels.transpose(0, 3, 1, 2) if ports.planar else pixels
    batch = ports.batch or 1
    try:
        session, rows = _session(model.SerializeToString()), []
        for start in range(0, len(pixels), batch):
            part = pixels.take(range(start, start + batch), axis=0, mode="wrap")
            rows.append(session.run([ports.output], {ports.input: part})[0].reshape(batch, -1))
    except Exception as error:
        raise ModelError(f"{source}: ONNX Runtime cannot run it: {one_line(error)}") from error
    vectors = np.concatenate(rows)[: len(pixels)].astype(np.float64)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not (np.isfinite(lengths) & (lengths > 0)).all() or (vectors == vectors[0]).all():
        raise ModelError(
            f"{source}: its vectors are zero, not finite or the same for everybody; check its "
            "weights and the declared preprocessing"
        )
    unit: NDArray[np.float64] = vectors / lengths
    return unit


def _with_any_batch(original: onnx.ModelProto, ports: _Ports) -> Iterator[onnx.ModelProto]:
    """Yields the network as it is, and then with a fixed batch size taken out of its reshapes."""
    model = original
    if _opset(model) < _OPSET:
        with suppress(RuntimeError):  # an operator that cannot be converted still runs as it is
            model = onnx.version_converter.convert_version(model, _OPSET)
    yield model
    if ports.batch is None:
        return
    graph = model.graph
    constants = {each.name: each for each in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[1] in constants:
            shape = onnx.numpy_helper.to_array(constants[node.input[1]]).copy()
            if shape.size and shape[0] == ports.batch:
                shape[0] = 0 if -1 in shape else -1  # 0 keeps the input's own first side
                node.input[1] = f"{node.output[0]}/any_batch"
                node.ClearField("attribute")
                graph.initializer.append(onnx.numpy_helper.from_array(shape, node.input[1]))
    yield model


def _opset(model: onnx.ModelProto) -> int:
    return max(int(each.version) for each in model.opset_import if each.domain in ("", "ai.onnx"))


def _surround(
    network: onnx.ModelProto, ports: _Ports, declared: Preprocessing, dimension: int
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
    if _opset(model) >= 18:
        constants["axes"] = np.array([1], np.int64)
        length = node("ReduceL2", ["flat", "axes"], ["length"])
    after = [
        node("Cast", [f"network/{ports.output}"], ["raw"], to=float32),
        node("Flatten", ["raw"], ["flat"]),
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
