"""`reidsdk embed`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from reidsdk.cli import options
from reidsdk.cli.console import show
from reidsdk.progress import progress_bar


def command(
    pictures: Annotated[list[Path], Argument(help="Pictures, or folders of them.")],
    output: Annotated[Path, options.output("The .npz file to write.")] = Path("vectors.npz"),
    model: options.Model = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Turn pictures of people into vectors, in a NumPy file."""
    from reidsdk.embedding import Embedder
    from reidsdk.embedding.vectors import embed_to_file

    with Embedder(model, device, threads=threads) as embedder, progress_bar("Embedding") as bar:
        count, unreadable = embed_to_file(embedder, pictures, output, progress=bar)
    dimension = embedder.card.dimension
    result = {"output": output, "vectors": count, "dimension": dimension}
    show(
        as_json,
        result,
        f"Wrote {count:,} x {dimension:,} vectors to {output}",
        unreadable=unreadable,
    )
