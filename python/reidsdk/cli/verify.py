"""`reidsdk verify`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reidsdk.cli import options
from reidsdk.cli.console import say, show

_PATH = Argument(metavar="[MODEL_OR_ENGINE]", help="By default, the starter model.")
_FOLDER = "Crops to check on; by default, the package's samples."
_MODEL = "The model that the engine was built from, if it has moved."
_GPU = Option(min=0, help="A GPU that must be there.", show_default="the first, if any")


def command(
    path: Annotated[str | None, _PATH] = None,
    folder: Annotated[Path | None, Argument(help=_FOLDER)] = None,
    model: Annotated[Path | None, Option(help=_MODEL)] = None,
    gpu: Annotated[int | None, _GPU] = None,
    as_json: options.Json = False,
) -> None:
    """Check each back end and core on this machine against the CPU, from pixels to ranking."""
    from reidsdk.deploy.verify import verify

    checks = []
    unreadable: dict[Path, str] = {}
    for check in verify(path, folder, model=model, gpu=gpu, on_unreadable=unreadable.__setitem__):
        checks.append(check)
        say(not as_json and f"{check.stage:<8} {check.on:<17} {check.status:<8} {check.detail}")
    if wrong := [f"{check.stage} on {check.on}" for check in checks if check.wrong]:
        show(as_json, {"ok": False, "checks": checks, "unreadable": unreadable})
        sys.exit(f"error: these stages are wrong: {', '.join(wrong)}")
    skipped = sum(check.status == "skipped" for check in checks)
    verdict = f"{len(checks) - skipped} checks agree; {skipped} were skipped."
    show(as_json, {"ok": True, "checks": checks}, verdict, unreadable=unreadable)
