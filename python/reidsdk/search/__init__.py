"""Finding a person in folders, saved vectors or a gallery file, in one call."""

from reidsdk.search.finding import find
from reidsdk.search.results import Findings, Match, Result, Sighting
from reidsdk.search.sources import open_embedder

__all__ = ["Findings", "Match", "Result", "Sighting", "find", "open_embedder"]
