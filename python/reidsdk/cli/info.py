"""`reidsdk info`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from reidsdk.cli import options
from reidsdk.cli.console import show, table

_PATH = "A model, an engine, a gallery file, or a data set's folder or CSV."


def command(
    path: Annotated[Path | None, Argument(help=_PATH)] = None,
    layout: options.Layout = None,
    as_json: options.Json = False,
) -> None:
    """Describe a model, a gallery or a data set; by default, this installation."""
    from reidsdk.description import describe

    facts, lines = describe(path, layout=layout), []
    for title, values in facts.items():
        rows = [row for item in values.items() for row in _rows(*item)]
        lines += ["", title.capitalize(), *table(rows, "<<", "  ")]
    show(as_json, facts, *lines[1:])


def _rows(name: str, value: object) -> list[list[str]]:
    """A list, or a long mapping, takes a line an item."""
    items = [value]
    if isinstance(value, list | tuple):
        items = [each for each in value if not (isinstance(each, dict) and each.get("default"))]
        items += ["the model's defaults"] * (len(items) < len(value))
    elif isinstance(value, dict) and len(_text(value)) > 60:
        items = [{key: each} for key, each in value.items()]
    lines = [_text(item) for item in items] or ["none"]
    return [["" if n else name.replace("_", " "), line] for n, line in enumerate(lines)]


def _text(value: object) -> str:
    if isinstance(value, dict):
        value = ", ".join(f"{key} {_text(each)}" for key, each in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "none" if value in (None, "") else str(value)
