"""`reidsdk train`."""

import math
import os
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.markup import escape

from reidsdk.cli.console import JsonFlag, print_json, progress_bar
from reidsdk.cli.options import SOME_UNREADABLE, unreadable_as_json
from reidsdk.reports.tables import printable

if TYPE_CHECKING:
    from reidsdk.datasets import Audit
    from reidsdk.progress import Progress
    from reidsdk.training import Provenance, Watcher

UNFINISHED = 4
"""The exit status of a run that its time limit stopped."""


def command(
    data: Annotated[Path, typer.Argument(help="A data set, a folder per person, or a CSV file.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The run's folder. A run in it is resumed.")
    ] = Path("run"),
    start: Annotated[
        str,
        typer.Option(
            "--from",
            metavar="MODEL",
            help="imagenet, scratch, or what to fine-tune: starter, a run or an exported model.",
        ),
    ] = "imagenet",
    preset: Annotated[
        str | None,
        typer.Option(
            help="A network and its recipe: starter, starter-alone, paper, paper-as-published, "
            "densenet-end or an ablation.",
            show_default="the starter's, or fine-tuning",
        ),
    ] = None,
    epochs: Annotated[int | None, typer.Option(show_default="the preset's")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Changes a setting, as held_out=0.1."),
    ] = None,
    teacher: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A model to distil from, or a preset to train for it."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda or cuda:N.", show_default="a GPU if there is one")
    ] = None,
    compiled: Annotated[
        bool, typer.Option("--compile", help="Spend a minute or two on torch.compile first.")
    ] = False,
    minutes: Annotated[
        float | None, typer.Option(min=0, help="Stop between epochs, to be resumed, by this time.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model on labelled crops, or fine-tune one."""
    from reidsdk.training import train

    outcome = train(
        data,
        output,
        preset,
        settings=[*(settings or []), *([] if epochs is None else [f"epochs={epochs}"])],
        start=start,
        teacher=teacher,
        device=device,
        compiled=compiled,
        time_limit=math.inf if minutes is None else 60 * minutes,
        watcher=_watcher(),
    )
    # torchrun takes any other status for a crash, and would stop the first process.
    shared = "TORCHELASTIC_RUN_ID" in os.environ
    if os.environ.get("RANK", "0") != "0":
        return
    result = outcome.checkpoint.provenance if outcome.checkpoint else None
    if as_json:
        print_json(
            {
                "folder": output,
                "finished": result is not None,
                "accuracy": result.accuracy if result else {},
                "end": result.end if result else None,
                "unreadable": unreadable_as_json(outcome.audit.unreadable),
                "single_picture": outcome.audit.single_picture,
                "in_both_splits": outcome.audit.in_both_splits,
            }
        )
    elif result is None:
        print("Stopped at the time limit. The same command resumes the run.")
    else:
        _print_result(result, output)
    if not shared and (result is None or outcome.audit.unreadable):
        raise typer.Exit(UNFINISHED if result is None else SOME_UNREADABLE)


def _print_result(result: "Provenance", folder: Path) -> None:
    scores = result.accuracy
    for key, title in (("", "Test split"), ("held_out_", "Held-out people")):
        if f"{key}rank1" in scores:
            print(f"{title}: Rank-1 {scores[f'{key}rank1']:.1%}, mAP {scores[f'{key}mean_ap']:.1%}")
    if not scores:
        print("There was no test split to score; --set held_out=0.1 makes one.")
    if result.end:
        chosen = ",".join(f"{name}={value}" for name, value in result.end.items())
        print(f"  with --rerank fusion:{chosen}: mAP {scores['held_out_end_mean_ap']:.1%}")
    print(f"Next: reidsdk export {printable(folder)} -o model.onnx")


def _watcher() -> "Watcher":
    from reidsdk.training import Watcher

    class Printing(Watcher):
        def audited(self, report: "Audit") -> None:
            print(*map(printable, str(report).split("\n")), sep="\n", file=sys.stderr)

        def stage(self, description: str) -> AbstractContextManager["Progress"]:
            return progress_bar(escape(printable(description)))

        def epoch(self, values: dict[str, float]) -> None:
            shown = [name for name in ("loss", "validation", "accuracy") if name in values]
            terms = ", ".join(f"{name} {values[name]:.3f}" for name in shown)
            speed = f"{values['pictures_per_second']:,.0f} pictures/s"
            print(f"epoch {values['epoch']}: {terms}, {speed}", file=sys.stderr)

    return Printing()
