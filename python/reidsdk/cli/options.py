"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_MODEL = "A name that `reidsdk models` lists, an .onnx model or an .engine."
_DEVICE = "Where to embed and rank: cpu, cuda or cuda:N."
_LAYOUT = "Where the labels are: '{camera}/{person}/' in a folder, person=HEADING in a CSV."
_SUBFOLDERS = "What each level of folders names: person, camera, or camera/track, say."
_PATTERN = (
    "A regular expression on each path, with groups named person, camera, track or time (Unix "
    "seconds; otherwise the file's own time is used)."
)
_RERANK = "none, auto, end:t=3,m=8,c=2, fusion:t=3,m=8,c=2,end_weight=0.9 or k-reciprocal."

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Model = Annotated[Path | None, Option("--model", "-m", help=_MODEL, show_default="the starter")]
Device = Annotated[str | None, Option(help=_DEVICE, show_default="cpu")]
TorchDevice = Annotated[
    str | None, Option(help="cpu, cuda or cuda:N.", show_default="a GPU if there is one")
]
Threads = Annotated[int | None, Option(min=1, help="CPU threads.", show_default="every core")]
Layout = Annotated[str | None, Option(help=_LAYOUT, show_default="detected")]
Gallery = Annotated[Path, Argument(metavar="GALLERY", help="The gallery file.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only say what would be done.")]
RERANK = Option("--rerank", metavar="METHOD", help=_RERANK, show_default=False)

# These three are the arguments of a `Naming`.
Subfolders = Annotated[str, Option(help=_SUBFOLDERS)]
Pattern = Annotated[str | None, Option(help=_PATTERN)]
Camera = Annotated[str | None, Option(help="The camera of all that is given.")]


def output(what: str) -> object:
    """The option that names what a command writes."""
    return Option("--output", "-o", help=what)
