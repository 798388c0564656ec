"""`reidsdk train`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli import runs
from reidsdk.cli.console import JsonFlag, print_json
from reidsdk.cli.options import SOME_UNREADABLE, LayoutOption, unreadable_as_json
from reidsdk.errors import InputError
from reidsdk.reports.tables import printable


def command(
    data: Annotated[
        list[Path] | None, typer.Argument(help="Data sets, folders per person, or CSV files.")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The run's folder. A run in it is resumed.")
    ] = Path("run"),
    start: runs.StartOption = "imagenet",
    preset: runs.PresetOption = None,
    epochs: Annotated[int | None, typer.Option(show_default="the preset's")] = None,
    settings: runs.SettingsOption = None,
    teacher: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="Any model to distil from, or a preset to train as one."
        ),
    ] = None,
    unlabelled: Annotated[
        list[Path] | None, typer.Option(help="A folder of crops for the teacher alone to explain.")
    ] = None,
    shares: Annotated[
        str | None, typer.Option(help="Of DATA and then each --unlabelled, as in 70,30.")
    ] = None,
    layout: LayoutOption = None,
    device: runs.TrainingDeviceOption = None,
    compiled: Annotated[bool, typer.Option("--compile", help="Use torch.compile.")] = False,
    minutes: runs.MinutesOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model on labelled crops or from a teacher, or fine-tune one."""
    from reidsdk.training import Source, train

    given = [(path, True) for path in data or ()] + [(path, False) for path in unlabelled or ()]
    try:
        weights = [*map(float, shares.split(","))] if shares else [None] * len(given)
        paired = list(zip(given, weights, strict=True))
    except ValueError:
        raise InputError(
            f"--shares is {shares!r}; give {len(given)} numbers, as in 70,30"
        ) from None
    outcome = train(
        [Source(path, share, labelled, layout) for (path, labelled), share in paired],
        output,
        preset,
        settings=[*(settings or []), *([] if epochs is None else [f"epochs={epochs}"])],
        start=start,
        teacher=teacher,
        device=device,
        compiled=compiled,
        time_limit=runs.seconds(minutes),
        watcher=runs.printing_watcher(),
    )
    if os.environ.get("RANK", "0") != "0":
        return
    result, audit = outcome.checkpoint and outcome.checkpoint.provenance, outcome.audit
    if as_json:
        print_json(
            {
                "folder": output,
                "finished": result is not None,
                "accuracy": result.accuracy if result else {},
                "unscored": result.unscored if result else "",
                "end": result.end if result else None,
                "unreadable": unreadable_as_json(audit.unreadable),
                "single_picture": audit.single_picture,
                "in_both_splits": audit.in_both_splits,
            }
        )
    elif result is None:
        print(runs.STOPPED)
    else:
        runs.print_scores(result)
        print(f"Next: reidsdk export {printable(output)} -o model.onnx")
    # torchrun takes any other status for a crash, and would stop the first process.
    if "TORCHELASTIC_RUN_ID" not in os.environ and (result is None or audit.unreadable):
        raise typer.Exit(runs.UNFINISHED if result is None else SOME_UNREADABLE)
