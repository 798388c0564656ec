"""The options that are for videos, and choosing among the people in a photo."""

import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reidsdk.errors import InputError
from reidsdk.reports.tables import printable

if TYPE_CHECKING:
    from reidsdk.gallery import Recording
    from reidsdk.video import Scene

_PANEL = "With videos"
_START = typer.Option(
    help="When the recording began: 2026-05-01T09:30.",
    show_default="as its metadata says",
    rich_help_panel=_PANEL,
)
_BOXES = typer.Option(
    help="Your own detections or tracks of one video, as MOT text.", rich_help_panel=_PANEL
)
_ZOOM = typer.Option(
    min=1, max=4, help="2 also finds people half as tall, and is slower.", rich_help_panel=_PANEL
)
_PERSON = typer.Option(
    min=0, help="Who is meant in an uncropped query, from the left; 0 is the whole picture."
)
StartOption = Annotated[str | None, _START]
BoxesOption = Annotated[Path | None, _BOXES]
ZoomOption = Annotated[int | None, _ZOOM]
PersonOption = Annotated[int | None, _PERSON]


def recording(start: str | None, boxes: Path | None, zoom: int | None) -> "Recording":
    """The options, as the SDK takes them."""
    from reidsdk.gallery import Recording
    from reidsdk.labels import as_moment

    return Recording(start=as_moment(start, "--start") if start else None, boxes=boxes, zoom=zoom)


def ask_who(query: str, scene: "Scene") -> int:
    """Draws the people with their numbers, and asks which is meant; or says how to tell."""
    with tempfile.NamedTemporaryFile(prefix="reidsdk-", suffix=".jpg", delete=False) as file:
        scene.picture().save(file, "JPEG", quality=90)
    lines = [f"{query} shows {len(scene.boxes)} people, who are numbered in {file.name}"]
    for number, (left, top, right, bottom) in enumerate(scene.boxes.round().astype(int), 1):
        lines.append(f"  {number}: {right - left} x {bottom - top} pixels at ({left}, {top})")
    typer.echo("\n".join(map(printable, lines)), err=True)
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError(f"{query}: say who is meant, with --person 1 to {len(scene.boxes)}")
    try:
        return int(typer.prompt("Which one", type=int, err=True))
    finally:
        Path(file.name).unlink(missing_ok=True)
