"""The options and the printing that `train` and `adapt` share."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated

from rich.markup import escape
from typer import Option

from reidsdk.cli.console import warn
from reidsdk.progress import Progress, progress_bar
from reidsdk.reports.tables import printable

if TYPE_CHECKING:
    from reidsdk.datasets import Audit
    from reidsdk.training import Provenance, Watcher

UNFINISHED = 4
"""The exit status of a run that its time limit stopped."""
STOPPED = "Stopped at the time limit. The same command resumes the run."

_SET = Option("--set", metavar="NAME=VALUE", help="Changes a setting, as batch_size=32.")
_MINUTES = Option(min=0, help="Stop between epochs, to be resumed, by this time.")
Settings = Annotated[list[str] | None, _SET]
Minutes = Annotated[float | None, _MINUTES]


def seconds(minutes: float | None) -> float:
    """The time limit that `--minutes` gives."""
    return math.inf if minutes is None else 60 * minutes


def score_lines(result: "Provenance") -> Iterator[str]:
    """What a finished run scored, or why it has no score."""
    scores = result.accuracy
    for key, title in (("", "Test split"), ("held_out_", "Held-out people")):
        if f"{key}rank1" in scores:
            yield f"{title}: Rank-1 {scores[f'{key}rank1']:.1%}, mAP {scores[f'{key}mean_ap']:.1%}"
    if result.end:
        chosen = ",".join(f"{name}={value}" for name, value in result.end.items())
        yield f"  with --rerank fusion:{chosen}: mAP {scores['held_out_end_mean_ap']:.1%}"
    if result.unscored:
        yield f"No score for the {result.unscored}."
    elif not scores:
        yield "There was no test split to score; --set held_out=0.1 makes one."


def printing_watcher() -> "Watcher":
    """Shows a run's progress on standard error."""
    from reidsdk.training import Watcher

    class Printing(Watcher):
        def audited(self, report: "Audit") -> None:
            warn(*str(report).split("\n"))

        def stage(self, description: str) -> AbstractContextManager[Progress]:
            return progress_bar(escape(printable(description)))

        def epoch(self, values: dict[str, float]) -> None:
            shown = [name for name in ("loss", "validation", "accuracy") if name in values]
            terms = ", ".join(f"{name} {values[name]:.3f}" for name in shown)
            speed = f"{values['pictures_per_second']:,.0f} pictures/s"
            warn(f"epoch {values['epoch']}: {terms}, {speed}")

    return Printing()
