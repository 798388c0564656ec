"""`reidsdk export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reidsdk.cli import options
from reidsdk.cli.console import show
from reidsdk.progress import progress_bar

_SOURCE = "A run's folder, a checkpoint, or an FP32 model or its name."
_CROPS = Option("--crops", "--calibration", help="A folder of crops to calibrate INT8 on.")
_DATA = Option(help="The data set to fit the metric to.", show_default="the one trained on")
_COMPACT = Option("--compact", help="Store FP32 weights as float16: half the file.")


def command(
    source: Annotated[str, Argument(help=_SOURCE)],
    output: Annotated[Path, options.output("The .onnx file to write; with --for, a folder.")],
    host: Annotated[str | None, Option("--for", help="The host: deepstream or triton.")] = None,
    precision: Annotated[str, Option(help="fp32, fp16 or int8.")] = "fp32",
    target: Annotated[str | None, Option(help="What runs INT8: cpu or tensorrt.")] = None,
    crops: Annotated[Path | None, _CROPS] = None,
    max_loss: Annotated[float | None, Option(help="The most that FP16 or INT8 may lose.")] = None,
    data: Annotated[Path | None, _DATA] = None,
    metric: Annotated[bool, Option(help="Fit the Mahalanobis metric for the card.")] = True,
    compact: Annotated[bool, _COMPACT] = False,
    device: options.TorchDevice = None,
    as_json: options.Json = False,
) -> None:
    """Write a model as one ONNX file with its card, or for DeepStream or Triton."""
    from reidsdk.deploy.export import export
    from reidsdk.deploy.precision import DEFAULT_MAX_LOSS

    unreadable: dict[Path, str] = {}
    with progress_bar("Exporting") as progress:
        done = export(
            source,
            output,
            host=host,
            precision=precision,
            target=target,
            crops=crops,
            max_loss=DEFAULT_MAX_LOSS if max_loss is None else max_loss,
            data=data,
            metric=metric,
            compact=compact,
            device=device,
            progress=progress,
            on_unreadable=unreadable.__setitem__,
        )
    card, files, size = done.card, done.files, f"{done.files[0].stat().st_size / 1e6:.1f} MB"
    show(
        as_json,
        {"output": output, "files": files, "card": card.summary(), "agreement": done.checks},
        f"Wrote {', '.join(map(str, files))}: {precision}, {card.dimension} values, {size}.",
        *(f"Against {name}, {agreement}." for name, agreement in done.checks.items()),
        unreadable=unreadable,
    )
