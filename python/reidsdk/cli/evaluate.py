"""`reidsdk evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from reidsdk.cli.console import JsonFlag, print_json, print_table, progress_bar
from reidsdk.cli.options import (
    DeviceOption,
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
    model: ModelOption = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a model on labelled pictures: plain cosine, then each --rerank."""
    from reidsdk.datasets import hold_out, read_dataset
    from reidsdk.embedding import Embedder
    from reidsdk.embedding.vectors import check_vectors_path, save_vectors
    from reidsdk.evaluation.page import Run, check_report_path, write_report
    from reidsdk.evaluation.scoring import Trial
    from reidsdk.evaluation.vectors import embed_test_split

    if report:
        check_report_path(report)
    if vectors:
        check_vectors_path(vectors)
    dataset = read_dataset(data, seed=seed)
    name = dataset.name
    if not dataset.query or name == "CUHK01":
        name += f", split by seed {seed}"
    if not dataset.query:
        dataset = hold_out(dataset.gallery or dataset.train, 1.0, seed=seed)
    if not distractors:
        name += ", without distractors"
        asked = {crop.person for crop in dataset.query}
        dataset = dataset.without({c.path for c in dataset.gallery if c.person not in asked})
    dataset = replace(dataset, name=name)

    with (
        Embedder(model, device, threads=threads) as embedder,
        progress_bar("Embedding") as progress,
    ):
        card = embedder.card
        methods = {text: method for text in rerank or [] if (method := parse_rerank(text, card))}
        saved = vectors if vectors and vectors.exists() else None
        found = embed_test_split(embedder, dataset, saved=saved, progress=progress)
    if vectors and not saved:
        save_vectors(vectors, card, [found])

    trial = Trial.of(dataset, found, protocol, threads)
    with progress_bar("Scoring"):
        runs = [
            Run(text, how, trial.score(how)) for text, how in {"cosine": None, **methods}.items()
        ]

    scored = runs[0].report
    queries, gallery = len(trial.queries), len(trial.gallery)
    if as_json:
        results = [
            {
                "ranking": run.label,
                "cmc": run.report.cmc.tolist(),
                "mean_ap": run.report.mean_ap,
                "mean_ap_trapezoid": run.report.mean_ap_trapezoid,
                "mean_inp": run.report.mean_inp,
            }
            for run in runs
        ]
        print_json(
            {
                "dataset": name,
                "model": card.name,
                "fingerprint": card.fingerprint,
                "precision": card.precision,
                "protocol": scored.protocol,
                "queries": queries,
                "gallery": gallery,
                "skipped": scored.skipped,
                "results": results,
                "unreadable": unreadable_as_json(found.unreadable),
            }
        )
    else:
        skipped = f" ({scored.skipped:,} skipped: no match to find)" if scored.skipped else ""
        print(f"{printable(name)}: {queries:,} queries{skipped}, {gallery:,} gallery pictures")
        print(f"Model: {printable(card.name)} ({card.precision}). Protocol: {scored.protocol}.\n")
        rows = [[run.label, *(f"{100 * v:.2f}" for v in run.figures().values())] for run in runs]
        print_table([["Ranking", *runs[0].figures()], *rows], "<>>>>>>")
    if report:
        with progress_bar("Writing the report"):
            write_report(report, trial, runs, card)
        if not as_json:
            print(f"\nThe report is in {printable(report)}")
    exit_if_unreadable(found.unreadable)
