"""Wraps an ONNX or OpenVINO model from another project, with its preprocessing, in our format."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reidsdk.calibration.cards import inheriting
from reidsdk.datasets import SAMPLES
from reidsdk.deploy.agreement import compare
from reidsdk.embedding.backends.onnx_runtime import cpu_session, one_line
from reidsdk.embedding.images import load_crops
from reidsdk.errors import InputError, ModelError
from reidsdk.files import StrPath, write_whole
from reidsdk.folders import find_images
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

_CHECKED_CROPS = 7
# Real models give two strangers a cosine of 0.8 at most, and one fed the wrong range over 0.999.
_ALL_ALIKE = 0.995
_WORKS, _FAILS = 0.9, 0.6


def wrap(
    source: StrPath,
    output: StrPath,
    preprocessing: Preprocessing,
    *,
    size: tuple[int, int] | None = None,
    tensor: str | None = None,
    training_data: str = "",
    terms: str = "",
) -> ModelCard:
    """Writes another project's network as a model that gives its vectors, and returns the card.

    Args:
        source: An `.onnx` file, or OpenVINO's `.xml` with its `.bin`. A fixed batch size is freed.
        output: The model file to write.
        preprocessing: What the network was trained with.
        size: (height, width), if the graph leaves it open.
        tensor: The output that holds the vectors, if there are several.
        training_data, terms: For the card.

    Raises:
        InputError: The graph does not fit, or the preprocessing is plainly not its own. Nothing is
            written.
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
    paths = find_images(SAMPLES / "gallery")[::2]
    crops = load_crops(paths, ports.height, ports.width)
    run = partial(_original_vectors, original, source, ports, crops=crops)
    expected = run(preprocessing)
    _check_declared(source, preprocessing, expected, run, [path.parent.name for path in paths])
    crops, expected = crops[::4][:_CHECKED_CROPS], expected[::4][:_CHECKED_CROPS]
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
    card, reason = inheriting(card, output), ""
    for network in _with_any_batch(original, ports):
        model = with_card(surround(network, ports, preprocessing, card.dimension), card)
        data = model.SerializeToString()
        try:
            session = cpu_session(data)
            parts = [session.run(None, {INPUT_NAME: part})[0] for part in np.split(crops, [1, 3])]
            agreement = compare(expected, np.concatenate(parts))
        except Exception as error:  # the runtime's errors share no other base
            reason = one_line(error)
            continue
        if agreement.within(card.precision):
            write_whole(output, data, personal=False)
            return card
        reason = str(agreement)
    raise ModelError(
        f"{source}: its vectors change, or it fails, with another batch size; export it again in "
        f"evaluation mode with a dynamic batch axis ({reason})"
    )


def _check_declared(
    source: object,
    declared: Preprocessing,
    vectors: NDArray[np.float64],
    run: Callable[[Preprocessing], NDArray[np.float64]],
    people: list[str],
) -> None:
    """Raises if the sample people all look alike, or are told apart only by other preprocessing."""
    same = np.equal.outer(people, people)

    def found(vectors: NDArray[np.float64]) -> float:
        nearest = (vectors @ vectors.T - 2 * np.eye(len(people))).argmax(1)
        return float(same[range(len(people)), nearest].mean())

    if (alike := (vectors @ vectors.T)[~same].mean()) > _ALL_ALIKE:
        raise ModelError(
            f"{source}: it cannot tell the sample people apart, who score {alike:.4f} against each "
            f"other; check its weights, and whether it wants --white {256 - declared.white:g}"
        )
    if found(vectors) < _FAILS:
        for other in (PROJECTS["torchreid"], Preprocessing(1), Preprocessing(255)):
            with suppress(ModelError):
                if found(run(replace(other, color=declared.color))) >= _WORKS:
                    break
        else:
            return
        raise ModelError(
            f"{source}: as declared it finds {found(vectors):.0%} of the sample people, and nearly "
            f"all of them with white {other.white:g}, mean {other.mean} and std {other.std}; "
            "declare the preprocessing that it was trained with"
        )


def _subtracts_mean(model: onnx.ModelProto, ports: Ports) -> bool:
    name = ports.input
    for node in model.graph.node:
        if name in node.input:
            if node.op_type not in ("Cast", "Identity", "Transpose", "Mul", "Div"):
                return bool(node.op_type == "Sub")
            name = node.output[0]
    return False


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
        session, rows = cpu_session(model.SerializeToString()), []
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
    """Yields the network as it is, then with a fixed batch size taken out of its reshapes, and
    last inside a loop over the crops, which suits any graph but cannot be quantised."""
    model = original
    if opset_of(model) < OPSET:
        with suppress(RuntimeError):  # an operator that cannot be converted still runs as it is
            model = onnx.version_converter.convert_version(model, OPSET)
    yield model
    if ports.batch is None:
        return
    looped = _looped(model, ports)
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
    if ports.batch == 1:
        yield looped


def _looped(network: onnx.ModelProto, ports: Ports) -> onnx.ModelProto:
    model = onnx.compose.add_prefix(network, "each/", rename_functions=False)
    body, node = onnx.GraphProto(), onnx.helper.make_node
    body.CopyFrom(model.graph)
    for declared, kept in ((body.input, ports.input), (body.output, ports.output)):
        only = next(each for each in declared if each.name == f"each/{kept}")
        del declared[:]
        declared.append(only)
    constant = onnx.numpy_helper.from_array(np.array([1]))
    nodes = [
        node("Constant", [], ["second"], value=constant),
        node("Unsqueeze", [ports.input, "second"], ["singles"]),
        node("Scan", ["singles"], [ports.output], body=body, num_scan_inputs=1),
    ]
    first, last = ([onnx.ValueInfoProto(name=name)] for name in (ports.input, ports.output))
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, "looped", first, last))
    return model
