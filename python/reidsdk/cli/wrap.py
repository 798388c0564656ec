"""`reidsdk wrap`."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from reidsdk.cli import options
from reidsdk.cli.console import show
from reidsdk.errors import InputError

_WHITE = "A white pixel's value before --mean and --std: 1 or 255."
_COLOR = "The model's channel order: rgb (the default) or bgr."
_TENSOR = "The output that holds the vectors, if there are several."


def command(
    source: Annotated[Path, Argument(help="An .onnx model, or OpenVINO's .xml.")],
    output: Annotated[Path, options.output("The model file to write.")],
    like: Annotated[str | None, Option(help="Preprocess as torchreid, fast-reid or intel.")] = None,
    white: Annotated[float | None, Option(help=_WHITE)] = None,
    mean: Annotated[str | None, Option(help="Subtracted, as in 0.485,0.456,0.406.")] = None,
    std: Annotated[str | None, Option(help="Divided by, as in 0.229,0.224,0.225.")] = None,
    color: Annotated[str | None, Option(help=_COLOR)] = None,
    size: Annotated[str | None, Option(help="HEIGHTxWIDTH, if the graph leaves it open.")] = None,
    tensor: Annotated[str | None, Option(help=_TENSOR)] = None,
    training_data: Annotated[str, Option(help="For the card: what it was trained on.")] = "",
    terms: Annotated[str, Option(help="For the card: its licence or terms.")] = "",
    as_json: options.Json = False,
) -> None:
    """Turn another project's model into a reidsdk model, by declaring its preprocessing."""

    from reidsdk.deploy.wrap import wrap
    from reidsdk.models.surround import PROJECTS, Preprocessing

    declared: dict[str, Any] = {}
    if like is not None:
        if like.lower() not in PROJECTS:
            raise InputError(f"--like is {like!r}; give {' or '.join(PROJECTS)}")
        declared = asdict(PROJECTS[like.lower()])
    elif white is None:
        raise InputError(
            "a model does not say how to preprocess for it; give --like torchreid, --like "
            "fast-reid, --like intel, or --white with any of --mean, --std and --color"
        )
    given = {
        "white": white,
        "mean": _channels("--mean", mean),
        "std": _channels("--std", std),
        "color": color and color.lower(),
    }
    declared |= {name: value for name, value in given.items() if value is not None}
    sides = None
    if size is not None:
        if not (match := re.fullmatch(r"(\d+)\s*[xX,]\s*(\d+)", size)):
            raise InputError(f"--size is {size!r}; give HEIGHTxWIDTH, such as 256x128")
        sides = int(match[1]), int(match[2])
    card = wrap(
        source,
        output,
        Preprocessing(**declared),
        size=sides,
        tensor=tensor,
        training_data=training_data,
        terms=terms,
    )
    shapes = f"{card.height}x{card.width} crops to {card.dimension} values"
    wrote = f"Wrote {output}: {shapes}, checked against the original."
    show(as_json, {"output": output} | card.summary(), wrote)


def _channels(option: str, text: str | None) -> tuple[float, ...] | None:
    """Three numbers, or one that stands for all three."""
    if text is None:
        return None
    try:
        numbers = tuple(map(float, text.strip("[]() ").replace(",", " ").split()))
    except ValueError as error:
        raise InputError(f"{option} is {text!r}; give three numbers, as in 0.5,0.5,0.5") from error
    return numbers * 3 if len(numbers) == 1 else numbers
