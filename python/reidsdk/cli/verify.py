"""`reidsdk verify`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json
from reidsdk.cli.options import exit_if_unreadable, unreadable_as_json


def command(
    path: Annotated[
        str | None,
        typer.Argument(metavar="[MODEL_OR_ENGINE]", help="By default, the starter model."),
    ] = None,
    folder: Annotated[
        Path | None, typer.Argument(help="Crops to check on; by default, the package's samples.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="The model that the engine was built from, if it has moved.")
    ] = None,
    gpu: Annotated[
        int | None,
        typer.Option(min=0, help="A GPU that must be there.", show_default="the first, if any"),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Check each back end and core on this machine against the CPU, from pixels to ranking."""
    from reidsdk.deploy.verify import verify

    checks = []
    unreadable: dict[Path, str] = {}
    for check in verify(path, folder, model=model, gpu=gpu, on_unreadable=unreadable.__setitem__):
        checks.append(check)
        if not json:
            print(f"{check.stage:<8} {check.on:<17} {check.status:<8} {check.detail}", flush=True)
    wrong = [f"{check.stage} on {check.on}" for check in checks if check.wrong]
    skipped = sum(check.status == "skipped" for check in checks)
    if json:
        result = {"ok": not wrong, "checks": [asdict(check) for check in checks]}
        print_json(result | {"unreadable": unreadable_as_json(unreadable)})
    if wrong:
        sys.exit(f"error: these stages are wrong: {', '.join(wrong)}")
    if not json:
        print(f"{len(checks) - skipped} checks agree; {skipped} were skipped.")
    exit_if_unreadable(unreadable)
