"""`reidsdk threshold`: the cosine that means "same person", into a model's card."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reidsdk.cli import options
from reidsdk.cli.console import show
from reidsdk.progress import progress_bar

_DATA = "Labelled crops: a folder per person, a CSV file, or a data set."
_RATE = "The share of searches for a stranger that may find a match."
_POOLED = "Fit it for whole tracks, as Identities compares them."
_OUTPUT = "The model file to write; by default the model itself, or ./NAME.onnx for a named one."
_VECTORS = "A file from `reidsdk embed`, to save embedding again."


def command(
    data: Annotated[Path, Argument(help=_DATA)],
    gallery_size: Annotated[int, Option(min=1, help="Entries that the gallery will hold.")] = 1000,
    rate: Annotated[float, Option(help=_RATE)] = 0.01,
    pooled: Annotated[bool, Option("--pooled", help=_POOLED)] = False,
    output: Annotated[Path | None, options.output(_OUTPUT)] = None,
    plot: Annotated[Path, Option(help="Where to draw the scores.")] = Path("threshold.png"),
    vectors: Annotated[Path | None, Option(help=_VECTORS)] = None,
    layout: options.Layout = None,
    model: options.Model = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Fit the cosine that means "same person" at a false-match rate, and store it in the model."""
    from reidsdk.datasets import read_dataset
    from reidsdk.embedding import Embedder
    from reidsdk.evaluation.threshold import fit_threshold

    with Embedder(model, device, threads=threads) as embedder, progress_bar("Fitting") as progress:
        fitted = fit_threshold(
            read_dataset(data, layout=layout),
            embedder,
            gallery_size=gallery_size,
            false_match_rate=rate,
            pooled=pooled,
            output=output,
            plot=plot,
            vectors=vectors,
            progress=progress,
        )
    threshold, scores, trained = fitted.threshold, fitted.scores, len(fitted.trained)
    sample = {"crops": scores.crops, "people": scores.people, "lowest_rate": scores.lowest_rate}
    show(
        as_json,
        vars(threshold) | sample | {"model": fitted.model, "plot": plot, "trained_people": trained},
        trained and f"People left out, as the model was trained on them: {trained:,}.",
        f"Threshold {threshold.similarity:.4f}, from {scores.crops:,} crops of "
        f"{scores.people:,} people.",
        f"In a gallery of {gallery_size:,}, it lets through {rate * 100:g}% of searches for a "
        f"stranger, and {threshold.true_match_rate:.1%} of those for a known person.",
        f"Wrote {fitted.model} and {plot}.",
        unreadable=fitted.unreadable,
    )
