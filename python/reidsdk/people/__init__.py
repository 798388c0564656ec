"""From tracks and crops to people."""

from reidsdk.people.census import Census, Move, Person, Visit
from reidsdk.people.grouping import Grouping, group
from reidsdk.people.identities import Identities
from reidsdk.people.live.roster import Correction, Merge
from reidsdk.people.live.tracks import Decision
from reidsdk.people.sources import count_people

__all__ = [
    "Census",
    "Correction",
    "Decision",
    "Grouping",
    "Identities",
    "Merge",
    "Move",
    "Person",
    "Visit",
    "count_people",
    "group",
]
