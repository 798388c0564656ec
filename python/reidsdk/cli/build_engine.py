"""`reidsdk build-engine`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, progress_bar


def command(
    model: Annotated[
        str, typer.Argument(help="An .onnx model or detector, or its name.")
    ] = "starter",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="By default, NAME.engine or NAME.plan in this folder."),
    ] = None,
    precision: Annotated[
        str | None, typer.Option(help="fp16 lowers an FP32 model.", show_default="the model's own")
    ] = None,
    max_batch: Annotated[
        int | None,
        typer.Option(help="The most crops run at once. Larger calls are split.", show_default="64"),
    ] = None,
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
        bool, typer.Option("--bare", help="Write only TensorRT's plan, with no model card.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Build a TensorRT engine from an embedder's or a detector's model."""
    from reidsdk.deploy.engine import build_engine

    output = output or Path(Path(model).stem + (".plan" if bare else ".engine"))
    with progress_bar("Building") as progress:
        header = build_engine(
            model,
            output,
            precision=precision,
            max_batch=max_batch,
            usual_batch=usual_batch,
            gpu=gpu,
            timing_cache=timing_cache,
            bare=bare,
            progress=progress,
        )
    card, max_batch = header.card, header.max_batch
    if json:
        built = {"max_batch": max_batch, "built_for": asdict(header.built_for)}
        print_json({"path": output, **built, "card": card.summary()})
    else:
        print(f"Wrote {output}: {card.name}, {card.precision}, batches of up to {max_batch}.")
        print(f"It runs on {header.built_for}.")
