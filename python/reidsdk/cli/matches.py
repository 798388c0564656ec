"""A search's result, as text."""

from typing import TYPE_CHECKING

from reidsdk.cli.console import print_table
from reidsdk.reports.tables import printable

if TYPE_CHECKING:
    from reidsdk.search import Findings, Match


def print_matches(found: "Findings") -> None:
    """Prints a table for each query, with a column for each label that its matches have."""
    for number, result in enumerate(found.results):
        print("\n" * bool(number) + printable(result.query.key))
        if not result.matches:
            print("  no match")
            continue
        cells = [_cells(match) for match in result.matches]
        names = [name for name in cells[0] if any(row[name] is not None for row in cells)]
        rows = [
            [rank, f"{match.similarity:.3f}", *("" if row[n] is None else row[n] for n in names)]
            for rank, (match, row) in enumerate(zip(result.matches, cells, strict=True), 1)
        ]
        print_table([["rank", "cosine", *names], *rows], ">>" + "<" * len(names), "  ")


def _cells(match: "Match") -> dict[str, object]:
    """A video's match has its file and the player's times, in place of a key and a track."""
    from reidsdk.search.results import LABELS
    from reidsdk.video.decoding import clock

    labels = match.labels()
    cells = {name: labels[name] for name in LABELS} | dict.fromkeys(("from", "to", "video"))
    if place := match.place:
        times = {"from": clock(place.start), "to": clock(place.end)}
        return cells | times | {"video": place.file, "track": None, "key": None}
    return cells | {"key": match.key}
