"""`reidsdk demo`."""

from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, print_table
from reidsdk.cli.options import DeviceOption, ModelOption, ThreadsOption
from reidsdk.reports.tables import printable


def command(
    sheet: Annotated[Path, typer.Option(help="The contact sheet to write.")] = Path(
        "reidsdk-demo.png"
    ),
    model: ModelOption = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find ten people among the sample pictures, and draw the result."""
    from reidsdk.embedding import Embedder
    from reidsdk.search.demo import demo

    with Embedder(model, device, threads=threads) as embedder:
        shown = demo(embedder, sheet)
    if as_json:
        results = [
            {
                "query": query.path,
                "matches": [
                    {"key": tile.path, "similarity": tile.similarity, "correct": tile.correct}
                    for tile in matches
                ],
            }
            for query, matches in shown.rows
        ]
        print_json({"model": embedder.card.name, "sheet": sheet, "results": results})
        return
    table = [["Query", *(f"Match {rank}" for rank, _ in enumerate(shown.rows[0][1], 1))]]
    for asked, matches in shown.rows:
        cells = [f"{m.caption} {m.similarity:.2f}{'' if m.correct else '*'}" for m in matches]
        table.append([asked.caption, *cells])
    print_table(table, "<" * len(table[0]))
    print(f"\nNumbers are cosine similarities, and * marks someone else.\n{shown.verdict}")
    print(f"See them in {printable(sheet)}")
    print("Next, with pictures of your own: reidsdk search QUERY.jpg FOLDER --sheet matches.png")
