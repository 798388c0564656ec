"""`reidsdk evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from reidsdk.cli import options
from reidsdk.cli.console import show, table
from reidsdk.cli.reranking import parse_rerank
from reidsdk.progress import progress_bar

_VECTORS = "Reuse this .npz file's vectors, or create it for next time."
_PROTOCOL = "same-camera keeps the matches from the query's own camera."
_DISTRACTORS = "Keep the gallery's people whom no query asks for."


def command(
    data: Annotated[Path, Argument(help="A data set's folder or CSV file.")],
    rerank: Annotated[list[str] | None, options.RERANK] = None,
    report: Annotated[Path | None, Option(help="Also write this HTML page.")] = None,
    vectors: Annotated[Path | None, Option(help=_VECTORS)] = None,
    protocol: Annotated[Literal["standard", "same-camera"], Option(help=_PROTOCOL)] = "standard",
    distractors: Annotated[bool, Option(help=_DISTRACTORS)] = True,
    seed: Annotated[int, Option(help="Picks the test split of a set that has none.")] = 0,
    layout: options.Layout = None,
    model: options.Model = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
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
    split, runs, cosine = scores.trial.dataset, scores.runs, scores.runs[0].report
    skipped = f" ({cosine.skipped:,} skipped: no match to find)" if cosine.skipped else ""
    sizes = f"{len(split.query):,} queries{skipped}, {len(split.gallery):,} gallery pictures"
    trained = len(scores.trained)
    rows = [[run.label, *(f"{100 * v:.2f}" for v in run.figures().values())] for run in runs]
    show(
        as_json,
        scores.summary(),
        f"{split.name}: {sizes}",
        trained and f"People left out, as the model was trained on them: {trained:,}.",
        f"Model: {card.name} ({card.precision}). Protocol: {cosine.protocol}.",
        "",
        *table([["Ranking", *(f"{name} %" for name in runs[0].figures())], *rows], "<>>>>>>"),
        *(["", f"The report is in {report}"] if report else []),
        unreadable=scores.unreadable,
    )
