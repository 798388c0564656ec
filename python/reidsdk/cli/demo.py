"""`reidsdk demo`."""

from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, print_table
from reidsdk.cli.options import DeviceOption, ModelOption, ThreadsOption
from reidsdk.reports.tables import printable

_MATCHES = 5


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
    from reidsdk.datasets import SAMPLES, read_dataset
    from reidsdk.embedding import Embedder
    from reidsdk.ranking import Index
    from reidsdk.reports.sheet import Tile, write_sheet

    samples = read_dataset(SAMPLES)
    with Embedder(model, device, threads=threads) as embedder:
        index = Index(embedder.embed([crop.path for crop in samples.gallery]), threads=threads)
        found = index.search(embedder.embed([crop.path for crop in samples.query]), k=_MATCHES)

    rows = []
    for query, places, cosines in zip(
        samples.query, found.indices, found.similarities, strict=True
    ):
        crops = [samples.gallery[place] for place in places]
        tiles = [
            Tile(crop.path, crop.person, float(cosine), crop.person == query.person)
            for crop, cosine in zip(crops, cosines, strict=True)
        ]
        rows.append((Tile(query.path, query.person), tiles))
    first = sum(bool(matches[0].correct) for _, matches in rows)
    right = sum(bool(tile.correct) for _, matches in rows for tile in matches)
    verdict = (
        f"The right person comes first for {first} of {len(rows)} queries, "
        f"and {right} of the {len(rows) * _MATCHES} matches are right."
    )
    write_sheet(
        sheet,
        rows,
        title=f"Finding {len(rows)} people among {len(index)} pictures",
        subtitle=f"{verdict} Model: {embedder.card.name}.",
        credit="Pictures: PETS 2009, University of Reading.",
    )

    if as_json:
        results = [
            {
                "query": query.path,
                "matches": [
                    {"key": tile.path, "similarity": tile.similarity, "correct": tile.correct}
                    for tile in matches
                ],
            }
            for query, matches in rows
        ]
        print_json({"model": embedder.card.name, "sheet": sheet, "results": results})
        return
    table = [["Query", *(f"Match {rank + 1}" for rank in range(_MATCHES))]]
    for asked, matches in rows:
        cells = [f"{m.caption} {m.similarity:.2f}{'' if m.correct else '*'}" for m in matches]
        table.append([asked.caption, *cells])
    print_table(table, "<" * (1 + _MATCHES))
    print(f"\nNumbers are cosine similarities, and * marks someone else.\n{verdict}")
    print(f"See them in {printable(sheet)}")
    print("Next, with pictures of your own: reidsdk search QUERY.jpg FOLDER --sheet matches.png")
