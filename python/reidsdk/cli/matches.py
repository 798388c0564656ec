"""What `reidsdk search` shows: its matches, and the people to choose among in a photo."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from reidsdk.cli.console import table, warn
from reidsdk.errors import InputError

if TYPE_CHECKING:
    from reidsdk.search import Findings, Match
    from reidsdk.video import Scene


def ask_who(query: str, scene: "Scene") -> int:
    """Draws the people with their numbers, and asks which is meant; or says how to tell."""
    with tempfile.NamedTemporaryFile(prefix="reidsdk-", suffix=".jpg", delete=False) as file:
        scene.picture().save(file, "JPEG", quality=90)
    warn(f"{query} shows {len(scene.boxes)} people, who are numbered in {file.name}")
    for number, (left, top, right, bottom) in enumerate(scene.boxes.round().astype(int), 1):
        warn(f"  {number}: {right - left} x {bottom - top} pixels at ({left}, {top})")
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError(f"{query}: say who is meant, with --person 1 to {len(scene.boxes)}")
    try:
        return int(typer.prompt("Which one", type=int, err=True))
    finally:
        Path(file.name).unlink(missing_ok=True)


def match_lines(found: "Findings") -> Iterator[str]:
    """A table for each query, with a column for each label that its matches have."""
    for number, result in enumerate(found.results):
        yield from ["", result.query.key] if number else [result.query.key]
        if not result.matches:
            yield "  no match"
            continue
        cells = [_cells(match) for match in result.matches]
        names = [name for name in cells[0] if any(row[name] is not None for row in cells)]
        rows = [[rank, *map(row.get, names)] for rank, row in enumerate(cells, 1)]
        yield from table([["rank", *names], *rows], ">>" + "<" * len(names), "  ")


def _cells(match: "Match") -> dict[str, object]:
    """A video's match has its file and the player's times, in place of a key and a track."""
    from reidsdk.search.results import LABELS
    from reidsdk.video.decoding import clock

    labels = match.labels()
    cells = {"cosine": f"{match.similarity:.3f}"} | {name: labels[name] for name in LABELS}
    if place := match.place:
        where = {"from": clock(place.start), "to": clock(place.end), "video": place.file}
        return {**cells, **where, "track": None, "key": None}
    return {**cells, "from": None, "to": None, "video": None, "key": match.key}
