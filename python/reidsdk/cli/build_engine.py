"""`reidsdk build-engine`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, progress_bar


def command(
    model: Annotated[
        Path | None, typer.Argument(help="An .onnx model; by default, the starter model.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="By default, NAME.engine or NAME.plan in this folder."),
    ] = None,
    max_batch: Annotated[
        int, typer.Option(help="The most crops run at once. Larger calls are split.")
    ] = 64,
    usual_batch: Annotated[
        int | None, typer.Option(help="The batch to tune for; by default, the largest.")
    ] = None,
    gpu: Annotated[
        int | None, typer.Option(min=0, help="The GPU to build for; by default, the first.")
    ] = None,
    timing_cache: Annotated[
        Path | None,
        typer.Option(help="A file that keeps kernel timings, to speed up later builds."),
    ] = None,
    bare: Annotated[
        bool, typer.Option("--bare", help="Write only TensorRT's plan, for Triton or DeepStream.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Build a TensorRT engine from a model, at the model's own precision."""
    from reidsdk.deploy.engine import build_engine
    from reidsdk.models.named import locate

    model = locate(model)
    output = output or Path(model.stem + (".plan" if bare else ".engine"))
    with progress_bar("Building") as progress:
        header = build_engine(
            model,
            output,
            max_batch=max_batch,
            usual_batch=usual_batch,
            gpu=gpu,
            timing_cache=timing_cache,
            bare=bare,
            progress=progress,
        )
    card = header.card
    if json:
        built = {"max_batch": max_batch, "built_for": asdict(header.built_for)}
        print_json({"path": output, **built, "card": card.summary()})
    else:
        print(f"Wrote {output}: {card.name}, {card.precision}, batches of up to {max_batch}.")
        print(f"It runs on {header.built_for}.")
