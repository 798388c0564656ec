"""`reidsdk threshold`: the cosine that means "same person", into a model's card."""

from dataclasses import asdict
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
from reidsdk.errors import InputError
from reidsdk.reports.tables import printable


def command(
    data: Annotated[
        Path,
        typer.Argument(
            help="Labelled crops of people that the model was not trained on: a folder per "
            "person, a CSV file, or a data set, whose test split is used."
        ),
    ],
    gallery_size: Annotated[
        int, typer.Option(min=1, help="How many entries the gallery will hold.")
    ] = 1000,
    rate: Annotated[
        float, typer.Option(help="The share of searches for a stranger that may find a match.")
    ] = 0.01,
    pooled: Annotated[
        bool, typer.Option("--pooled", help="Fit it for whole tracks, as Identities compares them.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="The model file to write.",
            show_default="the model itself, or ./starter.onnx for the starter",
        ),
    ] = None,
    plot: Annotated[Path, typer.Option(help="Where to draw the scores.")] = Path("threshold.png"),
    vectors: Annotated[
        Path | None, typer.Option(help="A file from `reidsdk embed`, to save embedding again.")
    ] = None,
    model: ModelOption = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Fit the cosine that means "same person" at a false-match rate, and store it in the model."""
    from reidsdk.calibration.cards import destination, store_threshold
    from reidsdk.calibration.thresholds import calibration_crops, check_rate, measure_scores
    from reidsdk.datasets import read_dataset
    from reidsdk.embedding import Embedder
    from reidsdk.embedding.vectors import embed_paths
    from reidsdk.reports.plot import plot_scores

    check_rate(rate)
    if plot.suffix.lower() != ".png":
        raise InputError(f"--plot is {plot}; the plot is a PNG, so give a name that ends in .png")
    crops = {crop.path: crop for crop in calibration_crops(read_dataset(data))}
    with Embedder(model, device=device, threads=threads) as embedder:
        source = embedder.path
        output = destination(source, output)
        with progress_bar("Embedding") as progress:
            found = embed_paths(embedder, list(crops), saved=vectors, progress=progress)
    read, unreadable = [crops[path] for path in found.paths], found.unreadable
    with progress_bar("Scoring") as progress:
        scores = measure_scores(
            found.vectors,
            [crop.person for crop in read],
            cameras=[crop.camera for crop in read],
            gallery_size=gallery_size,
            pooled=pooled,
            threads=threads,
            progress=progress,
        )
    threshold = scores.threshold(rate)
    store_threshold(source, threshold, output)
    plot_scores(plot, scores, threshold)

    if as_json:
        sample = {"crops": scores.crops, "people": scores.people, "lowest_rate": scores.lowest_rate}
        files = {"model": output, "plot": plot, "unreadable": unreadable_as_json(unreadable)}
        print_json(asdict(threshold) | sample | files)
    else:
        print(
            f"Threshold {threshold.similarity:.4f}, from {scores.crops:,} crops of "
            f"{scores.people:,} people.\nIn a gallery of {gallery_size:,}, it lets through "
            f"{rate * 100:g}% of searches for a stranger, and {threshold.true_match_rate:.1%} of "
            f"those for a known person.\nWrote {printable(output)} and {printable(plot)}."
        )
    exit_if_unreadable(unreadable)
