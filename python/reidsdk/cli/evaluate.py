"""`reidsdk evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from reidsdk.cli.console import JsonFlag, print_json, print_table, progress_bar
from reidsdk.cli.options import (
    DeviceOption,
    LayoutOption,
    ModelOption,
    ThreadsOption,
    exit_if_unreadable,
    unreadable_as_json,
)
from reidsdk.cli.reranking import RERANK, parse_rerank
from reidsdk.reports.tables import printable


def command(
    data: Annotated[Path, typer.Argument(help="A data set's folder or CSV file.")],
    rerank: Annotated[list[str] | None, RERANK] = None,
    report: Annotated[Path | None, typer.Option(help="Also write this HTML page.")] = None,
    vectors: Annotated[
        Path | None,
        typer.Option(help="Reuse this .npz file's vectors, or create it for next time."),
    ] = None,
    protocol: Annotated[
        Literal["standard", "same-camera"],
        typer.Option(help="same-camera keeps the matches from the query's own camera."),
    ] = "standard",
    distractors: Annotated[
        bool, typer.Option(help="Keep the gallery's people whom no query asks for.")
    ] = True,
    seed: Annotated[int, typer.Option(help="Picks the test split of a set that has none.")] = 0,
    layout: LayoutOption = None,
    model: ModelOption = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a model on labelled pictures: plain cosine, then each --rerank."""
    from reidsdk.datasets import read_dataset
    from reidsdk.embedding import Embedder
    from reidsdk.evaluation.model import score_model

    with Embedder(model, device, threads=threads) as embedder, progress_bar("Scoring") as progress:
        card = embedder.card
        scores = score_model(
            read_dataset(data, layout=layout, seed=seed),
            embedder,
            {text: method for text in rerank or [] if (method := parse_rerank(text, card))},
            protocol=protocol,
            distractors=distractors,
            seed=seed,
            vectors=vectors,
            report=report,
            progress=progress,
        )
    if as_json:
        print_json(scores.summary() | {"unreadable": unreadable_as_json(scores.unreadable)})
    else:
        split, runs, cosine = scores.trial.dataset, scores.runs, scores.runs[0].report
        skipped = f" ({cosine.skipped:,} skipped: no match to find)" if cosine.skipped else ""
        sizes = f"{len(split.query):,} queries{skipped}, {len(split.gallery):,} gallery pictures"
        print(f"{printable(split.name)}: {sizes}")
        if scores.trained:
            print(f"People left out, as the model was trained on them: {len(scores.trained):,}.")
        print(f"Model: {printable(card.name)} ({card.precision}). Protocol: {cosine.protocol}.\n")
        rows = [[run.label, *(f"{100 * v:.2f}" for v in run.figures().values())] for run in runs]
        print_table([["Ranking", *(f"{name} %" for name in runs[0].figures())], *rows], "<>>>>>>")
        if report:
            print(f"\nThe report is in {printable(report)}")
    exit_if_unreadable(scores.unreadable)
