"""`reidsdk demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from reidsdk.cli import options
from reidsdk.cli.console import show, table

_SHEET = Path("reidsdk-demo.png")


def command(
    sheet: Annotated[Path, Option(help="The contact sheet to write.")] = _SHEET,
    model: options.Model = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Find ten people among the sample pictures, and draw the result."""
    from reidsdk.embedding import Embedder
    from reidsdk.search.demo import demo

    with Embedder(model, device, threads=threads) as embedder:
        shown = demo(embedder, sheet)
    results = []
    rows = [["Query", *(f"Match {rank}" for rank, _ in enumerate(shown.rows[0][1], 1))]]
    for query, tiles in shown.rows:
        matches = [{"key": t.path, "similarity": t.similarity, "correct": t.correct} for t in tiles]
        results.append({"query": query.path, "matches": matches})
        cells = [f"{t.caption} {t.similarity:.2f}{'' if t.correct else '*'}" for t in tiles]
        rows.append([query.caption, *cells])
    show(
        as_json,
        {"model": embedder.card.name, "sheet": sheet, "results": results},
        *table(rows, "<" * len(rows[0])),
        "",
        "Numbers are cosine similarities, and * marks someone else.",
        shown.verdict,
        f"See them in {sheet}",
        "Next, with pictures of your own: reidsdk search QUERY.jpg FOLDER --sheet matches.png",
    )
