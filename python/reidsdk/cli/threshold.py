"""`reidsdk threshold`: the cosine that means "same person", into a model's card."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, progress_bar
from reidsdk.cli.options import (
    DeviceOption,
    LayoutOption,
    ModelOption,
    ThreadsOption,
    exit_if_unreadable,
    unreadable_as_json,
)
from reidsdk.reports.tables import printable


def command(
    data: Annotated[
        Path,
        typer.Argument(help="Labelled crops: a folder per person, a CSV file, or a data set."),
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
            show_default="the model itself, or ./NAME.onnx for a named one",
        ),
    ] = None,
    plot: Annotated[Path, typer.Option(help="Where to draw the scores.")] = Path("threshold.png"),
    vectors: Annotated[
        Path | None, typer.Option(help="A file from `reidsdk embed`, to save embedding again.")
    ] = None,
    layout: LayoutOption = None,
    model: ModelOption = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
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
    if as_json:
        sample = {"crops": scores.crops, "people": scores.people, "lowest_rate": scores.lowest_rate}
        left_out = {"trained_people": trained, "unreadable": unreadable_as_json(fitted.unreadable)}
        print_json(asdict(threshold) | sample | {"model": fitted.model, "plot": plot} | left_out)
    else:
        if trained:
            print(f"People left out, as the model was trained on them: {trained:,}.")
        print(
            f"Threshold {threshold.similarity:.4f}, from {scores.crops:,} crops of "
            f"{scores.people:,} people.\nIn a gallery of {gallery_size:,}, it lets through "
            f"{rate * 100:g}% of searches for a stranger, and {threshold.true_match_rate:.1%} of "
            f"those for a known person.\nWrote {printable(fitted.model)} and {printable(plot)}."
        )
    exit_if_unreadable(fitted.unreadable)
