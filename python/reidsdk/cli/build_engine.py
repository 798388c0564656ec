"""`reidsdk build-engine`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reidsdk.cli import options
from reidsdk.cli.console import show
from reidsdk.progress import progress_bar

_OUTPUT = "By default, NAME.engine or NAME.plan in this folder."
_PRECISION = Option(help="fp16 lowers an FP32 model.", show_default="the model's own")
_MAX_BATCH = Option(help="The most crops run at once. Larger calls are split.", show_default="64")
_USUAL_BATCH = Option(help="The batch to tune for.", show_default="the largest")
_GPU = Option(min=0, help="The GPU to build for.", show_default="the first")
_TIMING_CACHE = Option(help="A file that keeps kernel timings, to speed up later builds.")
_BARE = Option("--bare", help="Write only TensorRT's plan, with no model card.")


def command(
    model: Annotated[str, Argument(help="An .onnx model or detector, or its name.")] = "starter",
    output: Annotated[Path | None, options.output(_OUTPUT)] = None,
    precision: Annotated[str | None, _PRECISION] = None,
    max_batch: Annotated[int | None, _MAX_BATCH] = None,
    usual_batch: Annotated[int | None, _USUAL_BATCH] = None,
    gpu: Annotated[int | None, _GPU] = None,
    timing_cache: Annotated[Path | None, _TIMING_CACHE] = None,
    bare: Annotated[bool, _BARE] = False,
    as_json: options.Json = False,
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
    card, max_batch, built_for = header.card, header.max_batch, header.built_for
    show(
        as_json,
        {"path": output, "max_batch": max_batch, "built_for": built_for, "card": card.summary()},
        f"Wrote {output}: {card.name}, {card.precision}, batches of up to {max_batch}.",
        f"It runs on {built_for}.",
    )
