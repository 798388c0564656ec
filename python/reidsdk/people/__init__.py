"""From tracks and crops to people."""

from reidsdk.people.identities import Decision, Identities

__all__ = ["Decision", "Identities"]
