"""Turns an FP32 model file into an FP16 or INT8 one, unless that would lose too much."""

from dataclasses import replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from reidsdk.calibration.cards import inheriting
from reidsdk.deploy.agreement import Agreement, compare
from reidsdk.deploy.crops import OnUnreadable, choose_pictures
from reidsdk.embedding import Embedder
from reidsdk.embedding.images import load_crops
from reidsdk.errors import InputError, ModelError
from reidsdk.files import StrPath, replacing
from reidsdk.models.onnx_file import read_card
from reidsdk.progress import Progress

Precision: TypeAlias = Literal["fp32", "fp16", "int8"]
Target: TypeAlias = Literal["cpu", "tensorrt"]

DEFAULT_MAX_LOSS = 0.01
FEWEST_CROPS = 32
# INT8 leaves its worst layers in floats until its loss is this share of the most allowed.
_AIM = 0.5
_MOST_CROPS = {"fp16": 64, "int8": 256}


def check_request(precision: str, target: str | None, crops: StrPath | None) -> None:
    """Raises on options that `convert` would refuse, before any slow work."""
    if precision not in get_args(Precision):
        raise InputError(f"precision is {precision!r}; give 'fp32', 'fp16' or 'int8'")
    if target not in (None, *get_args(Target)) or (precision == "int8" and target is None):
        raise InputError(
            f"target is {target!r}; give --target cpu or --target tensorrt, which need different "
            "INT8 graphs"
        )
    if precision == "int8" and crops is None:
        raise InputError(
            "INT8 is calibrated on crops of people; give --crops, a folder of a few hundred from "
            "the cameras that the model will serve"
        )
    if precision != "fp32":
        choose_pictures(crops, FEWEST_CROPS, FEWEST_CROPS)


def convert(
    source: StrPath,
    output: StrPath,
    *,
    precision: str,
    target: str | None = None,
    crops: StrPath | None = None,
    max_loss: float = DEFAULT_MAX_LOSS,
    progress: Progress | None = None,
    on_unreadable: OnUnreadable = None,
) -> Agreement:
    """Writes a model at a lower precision, and returns how well the two models agree.

    Args:
        source, output: The FP32 model's file, and the one to write.
        precision: "fp16", or "int8", which needs `crops` and a `target`: "cpu" or "tensorrt".
        crops: A folder, by default the package's samples. Half of the crops drawn from it calibrate
            the model, and the other half judge it.
        max_loss: The highest `Agreement.loss` to accept.
        progress: Called with the crops done and their total.
        on_unreadable: Takes an unreadable crop's path and the reason, which otherwise raise.

    Raises:
        ModelError: It loses too much, or is not FP32. Nothing is written.
    """
    check_request(precision, target, crops)
    if precision == "fp32":
        raise InputError("precision is 'fp32', which leaves nothing to do; give 'fp16' or 'int8'")
    if not max_loss > 0:
        raise InputError(f"max_loss is {max_loss}; give a number above 0, such as 0.01")
    card = read_card(source)
    if card.precision != "fp32":
        raise ModelError(f"{source}: it is {card.precision} already; start from the FP32 model")

    # The onnx package is slow to import, and the checks above do not need it.
    from reidsdk.deploy.graph import Graph
    from reidsdk.deploy.half import to_half
    from reidsdk.deploy.quantize import to_int8
    from reidsdk.deploy.sparing import spared
    from reidsdk.models.onnx_package import load_model, with_card

    paths = choose_pictures(crops, _MOST_CROPS[precision], FEWEST_CROPS, on_unreadable)
    calibration, held_out = np.array_split(load_crops(paths, card.height, card.width), 2)
    total = len(calibration) + 2 * len(held_out)

    def stage(start: int) -> Progress | None:
        return (lambda done, _: progress(start + done, total)) if progress else None

    with Embedder(source) as original:
        reference = original.embed_crops(held_out, stage(0), color="rgb")
    graph = Graph(load_model(source))
    levels = graph.measure(calibration, stage(len(held_out)))
    if precision == "fp16":
        changed, target = to_half(graph, levels), None
    else:
        floats = spared(graph, levels, str(target), calibration, _AIM * max_loss)
        changed = to_int8(graph, levels, str(target), floats)
    if not changed:
        raise ModelError(f"{source}: none of its layers can run in {precision}; keep it in FP32")
    card = inheriting(replace(card, precision=precision, target=target), output)
    model = with_card(graph.to_model(), card)
    with replacing(output, personal=False) as partial:
        partial.write_bytes(model.SerializeToString())
        with Embedder(partial) as converted:
            agreement = compare(
                reference, converted.embed_crops(held_out, stage(len(paths)), color="rgb")
            )
        if agreement.loss > max_loss:
            raise ModelError(
                f"{card.name} loses too much in {precision}, where the loss may be {max_loss:g}: "
                f"{agreement}. Keep a higher precision, or raise --max-loss and score the result "
                "with `reidsdk evaluate`"
            )
    return agreement
