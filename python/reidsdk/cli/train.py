"""`reidsdk train`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from reidsdk.cli import options, runs
from reidsdk.cli.console import SOME_UNREADABLE, show
from reidsdk.errors import InputError

_DATA = "Data sets, folders per person, or CSV files."
_OUTPUT = "The run's folder. A run in it is resumed."
_START = "imagenet, scratch, or what to fine-tune: starter, market, a run or a model."
_PRESET = Option(
    help="A network and its recipe: starter, starter-alone, paper, or another in the manual.",
    show_default="the starter's, or fine-tuning",
)
_TEACHER = "Any model to distil from, or a preset to train as one."
_UNLABELLED = "A folder of crops for the teacher alone to explain."
_SHARES = "Of DATA and then each --unlabelled, as in 70,30."


def command(
    data: Annotated[list[Path] | None, Argument(help=_DATA)] = None,
    output: Annotated[Path, options.output(_OUTPUT)] = Path("run"),
    start: Annotated[str, Option("--from", metavar="MODEL", help=_START)] = "imagenet",
    preset: Annotated[str | None, _PRESET] = None,
    epochs: Annotated[int | None, Option(show_default="the preset's")] = None,
    settings: runs.Settings = None,
    teacher: Annotated[str | None, Option(metavar="MODEL", help=_TEACHER)] = None,
    unlabelled: Annotated[list[Path] | None, Option(help=_UNLABELLED)] = None,
    shares: Annotated[str | None, Option(help=_SHARES)] = None,
    layout: options.Layout = None,
    device: options.TorchDevice = None,
    compiled: Annotated[bool, Option("--compile", help="Use torch.compile.")] = False,
    minutes: runs.Minutes = None,
    as_json: options.Json = False,
) -> None:
    """Train a model on labelled crops or from a teacher, or fine-tune one."""
    from reidsdk.training import Provenance, Source, train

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
    finished, audit = outcome.checkpoint is not None, outcome.audit
    told = outcome.checkpoint.provenance if outcome.checkpoint else Provenance()
    scores = {"accuracy": told.accuracy, "unscored": told.unscored, "end": told.end}
    faults = {
        name: vars(audit)[name] for name in ("unreadable", "single_picture", "in_both_splits")
    }
    lines = [*runs.score_lines(told), f"Next: reidsdk export {output} -o model.onnx"]
    result = {"folder": output, "finished": finished, **scores, **faults}
    show(as_json, result, *(lines if finished else [runs.STOPPED]))
    # torchrun takes any other status for a crash, and would stop the first process.
    if "TORCHELASTIC_RUN_ID" not in os.environ and (audit.unreadable or not finished):
        raise typer.Exit(SOME_UNREADABLE if finished else runs.UNFINISHED)
