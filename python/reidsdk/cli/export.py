"""`reidsdk export`."""

import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, progress_bar
from reidsdk.cli.options import exit_if_unreadable, unreadable_as_json
from reidsdk.errors import InputError
from reidsdk.files import replacing
from reidsdk.reports.tables import printable


def command(
    source: Annotated[
        str, typer.Argument(help="A run's folder, a checkpoint, an FP32 .onnx model, or starter.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")],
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
    """Write a trained network as one ONNX file with its card, checked against PyTorch."""
    from reidsdk.deploy.precision import DEFAULT_MAX_LOSS, check_request, convert
    from reidsdk.models.named import is_name, locate
    from reidsdk.models.onnx_file import read_card

    check_request(precision, target, crops)
    if output.suffix.lower() != ".onnx":
        raise InputError(f"the output is {output}; give a name that ends in .onnx")
    model = locate(source) if is_name(source) else Path(source)
    if output.resolve() == model.resolve():
        raise InputError(f"the output is {output}, the source itself; give another name")

    checks = {}
    unreadable: dict[Path, str] = {}
    with tempfile.TemporaryDirectory() as scratch:
        # An exported model keeps its card, and changing its precision needs no PyTorch.
        if model.suffix.lower() != ".onnx" or data or compact or not metric:
            import reidsdk.training  # noqa: F401  (names the extra to install, if it is missing)
            from reidsdk.deploy.export import export

            model = output if precision == "fp32" else Path(scratch, output.name)
            with progress_bar("Fitting the metric") as bar:
                checks["PyTorch"] = export(
                    source,
                    model,
                    data=data,
                    metric=metric,
                    compact=compact,
                    device=device,
                    progress=bar,
                ).agreement
        if precision != "fp32":
            with progress_bar(f"Converting to {precision}") as bar:
                checks["FP32"] = convert(
                    model,
                    output,
                    precision=precision,
                    target=target,
                    crops=crops,
                    max_loss=DEFAULT_MAX_LOSS if max_loss is None else max_loss,
                    progress=bar,
                    on_unreadable=unreadable.__setitem__,
                )
        elif model != output:
            if (found := read_card(model).precision) != "fp32":
                raise InputError(f"{model}: it is {found}, and cannot become fp32 again")
            with replacing(output, personal=False) as partial:
                shutil.copyfile(model, partial)

    card = read_card(output)
    if as_json:
        against = {name: asdict(agreement) for name, agreement in checks.items()}
        result = {"output": output, "card": card.summary(), "agreement": against}
        print_json(result | {"unreadable": unreadable_as_json(unreadable)})
    else:
        size = f"{output.stat().st_size / 1e6:.1f} MB"
        print(f"Wrote {printable(output)}: {precision}, {card.dimension} values, {size}.")
        for name, agreement in checks.items():
            print(f"Against {name}, {agreement}.")
    exit_if_unreadable(unreadable)
