"""`reidsdk gallery calibrate`."""

from dataclasses import asdict
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, print_table
from reidsdk.cli.gallery_list import GalleryArgument
from reidsdk.cli.options import ThreadsOption
from reidsdk.reports.tables import printable


def command(
    path: GalleryArgument,
    drop: Annotated[bool, typer.Option("--drop", help="Go back to plain cosines.")] = False,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Learn each camera's cast from the entries, with no labels. Searches then take it out."""
    from reidsdk.gallery import Gallery

    with Gallery(path, threads=threads) as gallery:
        if drop:
            gallery.store_site(None)
        site = None if drop else gallery.calibrate()
    cameras = dict(zip(site.cameras, site.people, strict=True)) if site else {}
    thresholds = site.thresholds if site else ()
    if as_json:
        told = {"cameras": cameras, "thresholds": list(map(asdict, thresholds))}
        print_json({"gallery": path, "calibrated": not drop} | told)
        return
    if site is None:
        print(f"{printable(path)} is no longer calibrated.")
    elif not site.mean.any():
        print(f"No camera in {printable(path)} has seen five people yet, so searches stay plain.")
    elif cameras:
        print(f"{printable(path)} is calibrated. Name a query's camera with --query-camera.")
        print_table([("Camera", "People, roughly"), *cameras.items()], "<>", "  ")
    else:
        print(f"{printable(path)} is calibrated as one camera; `index --camera` names several.")
    if thresholds:
        lowest = thresholds[0].false_match_rate
        print(f"It has its own thresholds for a --false-match-rate of {lowest:g} or more.")
