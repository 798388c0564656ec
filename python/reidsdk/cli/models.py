"""`reidsdk models`."""

from typing import Annotated

from typer import Argument

from reidsdk.cli import options
from reidsdk.cli.console import show

_NAMES = "Models to download now, for use with no network."

_SCORES = {
    "unseen_rank1": "Rank-1 on unseen cameras",
    "rank1": "Rank-1 on Market-1501",
    "mean_ap": "mAP there",
}


def command(
    names: Annotated[list[str] | None, Argument(help=_NAMES)] = None, as_json: options.Json = False
) -> None:
    """List the models that have names: their terms, accuracy and speed, and which are here."""
    from reidsdk.models.named import list_models

    models = [model.summary() for model in list_models(names or ())]
    lines = []
    for model in models:
        known = model["accuracy"]
        scores = [f"{title} {known[key]:.1%}" for key, title in _SCORES.items() if key in known]
        lines += [
            f"{model['name']}: {model['purpose']}",
            f"  here      {model['path'] if model['here'] else 'no; first use downloads it'}",
            scores and f"  accuracy  {', '.join(scores)}",
            f"  speed     {model['speed']} pictures a second on two cores",
            f"  terms     {model['terms']}",
            "",
        ]
    show(as_json, {"models": models}, *lines)
