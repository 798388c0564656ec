"""The sample crops that ship in the package."""

from pathlib import Path

SAMPLES = Path(__file__).parent.parent / "assets" / "samples"
