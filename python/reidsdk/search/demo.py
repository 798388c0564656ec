"""A search of the sample pictures, whose right answers are known."""

from dataclasses import dataclass, replace

from reidsdk.datasets import SAMPLES
from reidsdk.embedding import Embedder
from reidsdk.files import StrPath
from reidsdk.reports.sheet import Row, write_sheet
from reidsdk.search.finding import find

_MATCHES = 5


@dataclass(frozen=True)
class Demo:
    """Each query beside its matches, captioned with their people, and a sentence on the score."""

    rows: list[Row]
    verdict: str


def demo(embedder: Embedder, sheet: StrPath) -> Demo:
    """Finds ten people among the sample pictures, and draws the result in `sheet`.

    Raises `InputError` if `sheet` is not a picture's name, or is another picture's.
    """
    found = find(SAMPLES / "queries", SAMPLES / "gallery", embedder, k=_MATCHES)
    rows: list[Row] = []
    for query, matches in found.tiles():
        person = query.path.parent.name
        named = [replace(tile, caption=tile.path.parent.name) for tile in matches]
        judged = [replace(tile, correct=tile.caption == person) for tile in named]
        rows.append((replace(query, caption=person), judged))
    first = sum(bool(matches[0].correct) for _, matches in rows)
    right = sum(bool(tile.correct) for _, matches in rows for tile in matches)
    verdict = (
        f"The right person comes first for {first} of {len(rows)} queries, "
        f"and {right} of the {len(rows) * _MATCHES} matches are right."
    )
    write_sheet(
        sheet,
        rows,
        title=f"Finding {len(rows)} people among {found.searched} pictures",
        subtitle=f"{verdict} Model: {embedder.card.name}.",
        credit="Pictures: PETS 2009, University of Reading.",
    )
    return Demo(rows, verdict)
