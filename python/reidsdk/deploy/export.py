"""Writes a model for deployment: one ONNX file, or the folder that DeepStream or Triton loads."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from reidsdk.calibration.cards import inheriting
from reidsdk.deploy.agreement import Agreement
from reidsdk.deploy.crops import OnUnreadable
from reidsdk.deploy.precision import DEFAULT_MAX_LOSS, check_request, convert
from reidsdk.errors import InputError
from reidsdk.extras import require
from reidsdk.files import StrPath, check_suffix, replacing
from reidsdk.models.card import ModelCard
from reidsdk.models.engine_file import is_engine
from reidsdk.models.named import locate
from reidsdk.models.onnx_file import read_card, write_card
from reidsdk.progress import Progress

if TYPE_CHECKING:
    from reidsdk.training import Checkpoint

Host: TypeAlias = Literal["deepstream", "triton"]


@dataclass(frozen=True)
class Exported:
    """The model's card and the files written.

    `checks` compares the model with "PyTorch" if it came from there, and with "FP32" if its
    precision was lowered.
    """

    card: ModelCard
    files: tuple[Path, ...]
    checks: dict[str, Agreement]

    @property
    def agreement(self) -> Agreement | None:
        """The last check, or None if the model's graph was only copied."""
        return next(reversed(self.checks.values()), None)


def export(
    checkpoint: "Checkpoint | StrPath",
    output: StrPath,
    *,
    host: str | None = None,
    precision: str = "fp32",
    target: str | None = None,
    crops: StrPath | None = None,
    max_loss: float = DEFAULT_MAX_LOSS,
    data: StrPath | None = None,
    metric: bool = True,
    name: str | None = None,
    compact: bool = False,
    device: str | None = None,
    progress: Progress | None = None,
    on_unreadable: OnUnreadable = None,
) -> Exported:
    """Writes a model with its card, or nothing if a check of its vectors fails.

    Args:
        checkpoint: A `Checkpoint`, a run's folder, a checkpoint file, an FP32 model file or a
            model's name. A model file needs no PyTorch, unless `data`, `compact` or `metric=False`
            is given.
        output: The `.onnx` file or, with `host`, the folder. If it already holds a model with the
            same weights, that model's thresholds are kept.
        host: "deepstream" or "triton", to write the model and configuration that it loads.
        precision: "fp32", "fp16" or "int8". It and `target`, `crops`, `max_loss` and
            `on_unreadable` are as in `reidsdk.deploy.precision.convert`. With `host`, the target
            is "tensorrt" by default.
        data: The data set that the Mahalanobis metric is fitted to, by default the one trained on.
        metric: Whether to fit that metric, which is done on `device`.
        name: The name in the card of a model that comes from PyTorch, by default the file's.
        compact: Stores weights as float16, which halves the file. It still computes in float32.
        progress: Called during the fitting, and from zero again during the conversion.

    Raises:
        InputError: The options do not fit together.
        ModelError: The source cannot be read, differs from PyTorch, or loses over `max_loss`.
        DatasetError: The metric's data set is missing.
    """
    output = Path(output)
    target = target or (host and "tensorrt")
    check_request(precision, target, crops)
    source = locate(checkpoint) if isinstance(checkpoint, str | os.PathLike) else checkpoint
    _check_output(source, output, host, target if precision == "int8" else None)
    original = source if isinstance(source, Path) and source.suffix.lower() == ".onnx" else None
    if original and (found := read_card(original).precision) != "fp32":
        raise InputError(f"{original}: it is {found} already; start from the FP32 model")

    checks = {}
    with tempfile.TemporaryDirectory() as scratch:
        full = model = original or Path()
        if not original or data or compact or not metric:
            require("train", "exporting a network", "torch", "timm", "safetensors", "onnxscript")
            from reidsdk.deploy.from_torch import write_network

            full = model = Path(scratch, "full.onnx")
            checks["PyTorch"] = write_network(
                source,
                full,
                name=name or ("reid" if host else output.stem),
                data=data,
                metric=metric,
                compact=compact,
                device=device,
                progress=progress,
            )
            if original:
                write_card(full, inheriting(read_card(full), original))
        if precision != "fp32":
            model = Path(scratch, "lower.onnx")
            checks["FP32"] = convert(
                full,
                model,
                precision=precision,
                target=target,
                crops=crops,
                max_loss=max_loss,
                progress=progress,
                on_unreadable=on_unreadable,
            )
        card = read_card(model)
        if host:
            from reidsdk.deploy.hosts import for_deepstream, for_triton

            triton = host == "triton"
            files = for_triton(model, output) if triton else for_deepstream(model, full, output)
            return Exported(read_card(files[0]) if triton else card, files, checks)
        card = inheriting(card, output)
        with replacing(output, personal=False) as partial:
            shutil.copyfile(model, partial)
            write_card(partial, card)
    return Exported(card, (output,), checks)


def _check_output(source: object, output: Path, host: str | None, int8_for: str | None) -> None:
    if host not in (None, *get_args(Host)):
        raise InputError(f"host is {host!r}; give --for deepstream or --for triton")
    if host == "deepstream" and int8_for == "cpu":
        raise InputError("DeepStream runs its models in TensorRT; leave --target cpu out")
    if host and (output.suffix.lower() == ".onnx" or output.is_file()):
        raise InputError(f"the output is {output}; --for {host} writes several files to a folder")
    if not host:
        check_suffix(output, "a model", ".onnx")
    if isinstance(source, Path) and not host and output.resolve() == source.resolve():
        raise InputError(f"the output is {output}, the source itself; give another name")
    if isinstance(source, Path) and is_engine(source):
        raise InputError(f"{source}: an engine cannot be exported; give its .onnx model")
