"""`reidsdk embed`."""

from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, progress_bar
from reidsdk.cli.options import (
    DeviceOption,
    ModelOption,
    ThreadsOption,
    exit_if_unreadable,
    unreadable_as_json,
)
from reidsdk.reports.tables import printable


def command(
    pictures: Annotated[list[Path], typer.Argument(help="Pictures, or folders of them.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .npz file to write.")] = Path(
        "vectors.npz"
    ),
    model: ModelOption = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn pictures of people into vectors, in a NumPy file."""
    from reidsdk.embedding import Embedder
    from reidsdk.embedding.vectors import embed_to_file

    with Embedder(model, device, threads=threads) as embedder, progress_bar("Embedding") as bar:
        count, unreadable = embed_to_file(embedder, pictures, output, progress=bar)
    dimension = embedder.card.dimension
    if as_json:
        summary = {"output": output, "vectors": count, "dimension": dimension}
        print_json(summary | {"unreadable": unreadable_as_json(unreadable)})
    else:
        print(f"Wrote {count:,} x {dimension:,} vectors to {printable(output)}")
    exit_if_unreadable(unreadable)
