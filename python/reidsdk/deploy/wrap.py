"""Wraps an ONNX or OpenVINO model from another project, with its preprocessing, in our format."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.datasets import SAMPLES
from reidsdk.deploy.agreement import compare
from reidsdk.embedding.backends.onnx_runtime import one_line, onnxruntime, session_options
from reidsdk.embedding.images import find_images, load_crops
from reidsdk.errors import InputError, ModelError
from reidsdk.files import replacing
from reidsdk.models.card import INPUT_NAME, METADATA_KEY, ModelCard
from reidsdk.models.onnx_package import OPSET, load_model, onnx, opset_of, with_card
from reidsdk.models.openvino import read_ir
from reidsdk.models.surround import (
    FLOATS,
    PROJECTS,
    Ports,
    Preprocessing,
    find_ports,
    fingerprint,
    surround,
)

__all__ = ["PROJECTS", "Preprocessing", "wrap"]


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
    if Path(source).suffix.lower() == ".xml":
        original, identity = read_ir(source), Path(source).with_suffix(".bin").read_bytes()
    else:
        original = load_model(source)
        identity = original.graph.SerializeToString()
    if any(entry.key == METADATA_KEY for entry in original.metadata_props):
        raise ModelError(f"{source}: it is a reidsdk model already, so open it as it is")
    if Path(output).exists() and Path(output).samefile(source):
        raise InputError(f"{output} is the model being wrapped; write to another file")
    ports = find_ports(original, source, size, tensor)
    if any(preprocessing.mean) and _subtracts_mean(original, ports):
        raise InputError(
            f"{source}: its graph subtracts a mean itself, so it would be normalised twice; "
            "declare no mean or std, as `--like fast-reid` does"
        )
    crops = load_crops(find_images(SAMPLES / "queries")[:7], ports.height, ports.width)
    expected = _original_vectors(original, source, ports, preprocessing, crops)
    card = ModelCard(
        Path(source).stem,
        fingerprint(identity, ports, preprocessing),
        ports.height,
        ports.width,
        expected.shape[1],
        precision=FLOATS[ports.element],
        training_data=training_data,
        terms=terms,
    )
    reason = ""
    for network in _with_any_batch(original, ports):
        model = with_card(surround(network, ports, preprocessing, card.dimension), card)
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


def _subtracts_mean(model: onnx.ModelProto, ports: Ports) -> bool:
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
    ports: Ports,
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


def _with_any_batch(original: onnx.ModelProto, ports: Ports) -> Iterator[onnx.ModelProto]:
    """Yields the network as it is, and then with a fixed batch size taken out of its reshapes."""
    model = original
    if opset_of(model) < OPSET:
        with suppress(RuntimeError):  # an operator that cannot be converted still runs as it is
            model = onnx.version_converter.convert_version(model, OPSET)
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
