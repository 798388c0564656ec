"""`reidsdk export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, progress_bar
from reidsdk.cli.options import exit_if_unreadable, unreadable_as_json
from reidsdk.reports.tables import printable


def command(
    source: Annotated[
        str, typer.Argument(help="A run's folder, a checkpoint, or an FP32 model or its name.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The .onnx file to write; with --for, a folder.")
    ],
    host: Annotated[
        str | None, typer.Option("--for", help="Write what deepstream or triton loads.")
    ] = None,
    precision: Annotated[str, typer.Option(help="fp32, fp16 or int8.")] = "fp32",
    target: Annotated[str | None, typer.Option(help="What runs INT8: cpu or tensorrt.")] = None,
    crops: Annotated[
        Path | None,
        typer.Option("--crops", "--calibration", help="A folder of crops to calibrate INT8 on."),
    ] = None,
    max_loss: Annotated[
        float | None, typer.Option(help="The most that FP16 or INT8 may lose.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(help="The data set to fit the metric to.", show_default="the one trained on"),
    ] = None,
    metric: Annotated[bool, typer.Option(help="Fit the Mahalanobis metric for the card.")] = True,
    compact: Annotated[
        bool, typer.Option("--compact", help="Store FP32 weights as float16: half the file.")
    ] = False,
    device: Annotated[
        str | None, typer.Option(help="Where to fit.", show_default="a GPU if there is one")
    ] = None,
    as_json: JsonFlag = False,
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
    if as_json:
        against = {name: asdict(agreement) for name, agreement in done.checks.items()}
        result = {"output": output, "files": done.files, "card": done.card.summary()}
        print_json(result | {"agreement": against, "unreadable": unreadable_as_json(unreadable)})
    else:
        size = f"{done.files[0].stat().st_size / 1e6:.1f} MB"
        files = ", ".join(map(printable, done.files))
        print(f"Wrote {files}: {precision}, {done.card.dimension} values, {size}.")
        for name, agreement in done.checks.items():
            print(f"Against {name}, {agreement}.")
    exit_if_unreadable(unreadable)
