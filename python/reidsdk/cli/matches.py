"""A search's result, as text."""

from typing import TYPE_CHECKING

from reidsdk.cli.console import print_table
from reidsdk.reports.tables import printable

if TYPE_CHECKING:
    from reidsdk.search import Findings


def print_matches(found: "Findings") -> None:
    """Prints a table for each query, with a column for each label that its matches have."""
    for number, result in enumerate(found.results):
        print("\n" * bool(number) + printable(result.query.key))
        if not result.matches:
            print("  no match")
            continue
        cells = [match.labels() | {"key": match.key} for match in result.matches]
        names = [name for name in cells[0] if any(row[name] is not None for row in cells)]
        rows = [
            [rank, f"{match.similarity:.3f}", *("" if row[n] is None else row[n] for n in names)]
            for rank, (match, row) in enumerate(zip(result.matches, cells, strict=True), 1)
        ]
        print_table([["rank", "cosine", *names], *rows], ">>" + "<" * len(names), "  ")
