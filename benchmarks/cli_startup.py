"""Times whole commands on the sample crops, beside a process that only loads the model."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reidsdk.datasets import SAMPLES

QUERY = "queries/person-03/frame-775.jpg"
COMMANDS = [
    "--help",
    "info",
    f"embed {QUERY}",
    f"search {QUERY} site.db",
    f"search {QUERY} gallery",
    "evaluate .",
    "demo",
]


def seconds(program: str, folder: Path, repeats: int = 3) -> float:
    """The best wall time of a new Python process, with byte code cached as in an installation."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        command = [sys.executable, "-c", program]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    def program(line: str) -> str:
        return f"from reidsdk.cli import main; main({line.split()})"

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(SAMPLES, Path(scratch) / "samples"))
        seconds(program("index gallery -o site.db"), folder, repeats=1)
        print(f"{seconds('import reidsdk; reidsdk.Embedder()', folder):5.2f} s  Embedder() alone")
        for line in COMMANDS:
            print(f"{seconds(program(line), folder):5.2f} s  reidsdk {line}")


if __name__ == "__main__":
    main()
