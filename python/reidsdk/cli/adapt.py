"""`reidsdk adapt`."""

from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli import runs
from reidsdk.cli.console import JsonFlag, print_json
from reidsdk.cli.options import exit_if_unreadable, unreadable_as_json
from reidsdk.reports.tables import printable


def command(
    folder: Annotated[Path, typer.Argument(help="Crops from your cameras, with no labels.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx model to write.")],
    start: Annotated[
        str, typer.Option("--from", "--model", "-m", help="starter, market or an exported model.")
    ] = "starter",
    teacher: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Another model to group the crops and guide."),
    ] = None,
    subfolders: Annotated[
        str, typer.Option(help="What each level of folders names.", show_default="camera")
    ] = "",
    pattern: Annotated[
        str | None, typer.Option(help="A regular expression with groups named camera or track.")
    ] = None,
    settings: runs.SettingsOption = None,
    device: runs.TrainingDeviceOption = None,
    minutes: runs.MinutesOption = None,
    as_json: JsonFlag = False,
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
        naming=Naming(tuple(filter(None, subfolders.split("/"))), pattern),
        settings=settings or (),
        device=device,
        time_limit=runs.seconds(minutes),
        watcher=runs.printing_watcher(),
    )
    if as_json:
        told = {name: getattr(result, name) for name in ("people", "cameras", "before", "after")}
        state = {"finished": result.after is not None, "adapted": result.checkpoint is not None}
        print_json(
            {"output": output, **state, **told, "unreadable": unreadable_as_json(result.unreadable)}
        )
    elif result.after is None:
        print(runs.STOPPED)
    else:
        print(f"Found about {result.people:,} people, from {result.cameras or 'unnamed'} cameras.")
        print(
            f"mAP on held-out, model-labelled people: {result.before:.1%}, now {result.after:.1%}."
        )
        kept = f"That is no clear gain, so keep using {printable(start)}."
        print(f"Wrote {printable(output)}." if result.checkpoint else kept)
    if result.after is None:
        raise typer.Exit(runs.UNFINISHED)
    exit_if_unreadable(result.unreadable)
