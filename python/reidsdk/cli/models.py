"""`reidsdk models`."""

from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json

_SCORES = {"unseen_rank1": "Rank-1 on unseen cameras", "rank1": "on Market-1501", "mean_ap": "mAP"}


def command(
    names: Annotated[
        list[str] | None, typer.Argument(help="Models to download now, for use with no network.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the models that have names: their terms, accuracy and speed, and which are here."""
    from reidsdk.models.named import list_models

    models = [model.summary() for model in list_models(names or ())]
    if as_json:
        print_json({"models": models})
        return
    for model in models:
        scores = ", ".join(
            f"{title} {model['accuracy'][key]:.1%}"
            for key, title in _SCORES.items()
            if key in model["accuracy"]
        )
        print(f"{model['name']}: {model['purpose']}")
        print(f"  here      {model['path'] if model['here'] else 'no; first use downloads it'}")
        if scores:
            print(f"  accuracy  {scores}")
        print(f"  speed     {model['speed']} pictures a second on two cores")
        print(f"  terms     {model['terms']}\n")
