"""`reidsdk models`."""

from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json


def command(
    names: Annotated[
        list[str] | None, typer.Argument(help="Models to download now, for use with no network.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the models that have names: their terms, accuracy and speed, and which are here."""
    from reidsdk.models.named import list_models

    models = list_models(names or ())
    if as_json:
        print_json({"models": [model.summary() for model in models]})
        return
    for model in models:
        scores = model.card.accuracy if model.card else {}
        print(f"{model.name}: {model.purpose}")
        print(
            f"  here      {model.path if model.is_here() else 'no; it is downloaded on first use'}"
        )
        if "unseen_rank1" in scores:
            print(
                f"  accuracy  Rank-1 {scores['unseen_rank1']:.1%} on unseen cameras; on Market-1501, "
                f"Rank-1 {scores['rank1']:.1%} and mAP {scores['mean_ap']:.1%}"
            )
        print(
            f"  speed     {model.speed} {'crops' if model.card else 'frames'} a second on two cores"
        )
        print(f"  terms     {model.terms}\n")
