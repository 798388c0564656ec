"""`reidsdk gallery calibrate`."""

from typing import Annotated

from typer import Option

from reidsdk.cli import options
from reidsdk.cli.console import show, table


def command(
    path: options.Gallery,
    drop: Annotated[bool, Option("--drop", help="Go back to plain cosines.")] = False,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Learn each camera's cast from the entries, with no labels. Searches then take it out."""
    from reidsdk.gallery import Gallery

    with Gallery(path, threads=threads) as gallery:
        if drop:
            gallery.store_site(None)
        site = None if drop else gallery.calibrate()
    cameras = dict(zip(site.cameras, site.people, strict=True)) if site else {}
    thresholds = site.thresholds if site else ()
    if site is None:
        lines = [f"{path} is no longer calibrated."]
    elif not site.mean.any():
        lines = [f"No camera in {path} has seen five people yet, so searches stay plain."]
    elif cameras:
        lines = [f"{path} is calibrated. Name a query's camera with --query-camera."]
        lines += table([("Camera", "People, roughly"), *cameras.items()], "<>", "  ")
    else:
        lines = [f"{path} is calibrated as one camera; `index --camera` names several."]
    if thresholds:
        lowest = thresholds[0].false_match_rate
        lines.append(f"It has its own thresholds for a --false-match-rate of {lowest:g} or more.")
    result = {"gallery": path, "calibrated": not drop, "cameras": cameras, "thresholds": thresholds}
    show(as_json, result, *lines)
