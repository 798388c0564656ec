"""From tracks and crops to people."""

from reidsdk.people.grouping import Grouping, group
from reidsdk.people.identities import Decision, Identities, Merge

__all__ = ["Decision", "Grouping", "Identities", "Merge", "group"]
