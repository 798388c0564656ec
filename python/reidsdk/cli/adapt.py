"""`reidsdk adapt`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from reidsdk.cli import options, runs
from reidsdk.cli.console import show

_FOLDER = "Crops from your cameras, with no labels. By default, each subfolder is a camera."
_START = Option("--from", "--model", "-m", help="starter, market or an exported model.")
_TEACHER = Option(metavar="MODEL", help="Another model to group the crops and guide.")


def command(
    folder: Annotated[Path, Argument(help=_FOLDER)],
    output: Annotated[Path, options.output("The .onnx model to write.")],
    start: Annotated[str, _START] = "starter",
    teacher: Annotated[str | None, _TEACHER] = None,
    subfolders: options.Subfolders = "",
    pattern: options.Pattern = None,
    settings: runs.Settings = None,
    device: options.TorchDevice = None,
    minutes: runs.Minutes = None,
    as_json: options.Json = False,
) -> None:
    """Fine-tune a model on your cameras' crops, with no labels, and keep it if it gains."""
    import reidsdk.training  # noqa: F401  (names the extra to install, if it is missing)
    from reidsdk.deploy.adapt import adapt
    from reidsdk.gallery.indexing import Naming

    result = adapt(
        folder,
        output,
        start=start,
        teacher=teacher,
        naming=Naming(subfolders, pattern),
        settings=settings or (),
        device=device,
        time_limit=runs.seconds(minutes),
        watcher=runs.printing_watcher(),
    )
    told = {name: getattr(result, name) for name in ("people", "cameras", "before", "after")}
    adapted = result.checkpoint is not None
    summary = {"output": output, "finished": result.after is not None, "adapted": adapted, **told}
    if result.after is None:
        show(as_json, summary | {"unreadable": result.unreadable}, runs.STOPPED)
        raise typer.Exit(runs.UNFINISHED)
    show(
        as_json,
        summary,
        f"Found about {result.people:,} people, from {result.cameras or 'unnamed'} cameras.",
        f"mAP on held-out, model-labelled people: {result.before:.1%}, now {result.after:.1%}.",
        f"Wrote {output}." if adapted else f"That is no clear gain, so keep using {start}.",
        unreadable=result.unreadable,
    )
