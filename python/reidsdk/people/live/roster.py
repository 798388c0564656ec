"""Who is who: giving tracks their identities, merging identities, and forgetting them."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from math import inf
from typing import NamedTuple

from reidsdk.gallery import Gallery
from reidsdk.people.live.learning import Learner
from reidsdk.people.live.memory import Memory
from reidsdk.people.live.records import Records
from reidsdk.people.live.tracks import UNDECIDED, Decision, Track

# Between regroupings, a merge must clear the threshold by this much.
_MERGE_MARGIN = 0.03
_MERGES_KEPT = 100_000
_NOBODY = (-inf, 0)


class Merge(NamedTuple):
    """The identity `old` turned out to be the person `into`, and is never given out again."""

    old: int
    into: int


class Correction(NamedTuple):
    """One track, last seen at `time`, turned out to be the person `into` and not `old`."""

    camera: str
    track: str
    time: float
    old: int
    into: int


class Roster:
    """The decided tracks, in memory and in the gallery. `untold` queues changes for the caller."""

    def __init__(self, gallery: Gallery, threshold: float | None, forget_after: float) -> None:
        self.learner = Learner(threshold)
        self.memory = Memory(gallery.dimension, self.learner)
        self.untold: deque[Merge | Correction] = deque()
        self._gallery, self._forget_after = gallery, forget_after
        self._records = Records(gallery)
        self._merged: dict[int, int] = {}

    def current(self, identity: int) -> int:
        while identity in self._merged:
            identity = self._merged[identity]
        return identity

    def catch_up(self) -> list[Track]:
        """Follows what others did to the gallery, and returns the tracks that they added."""
        lost, gained = self._records.compare()
        for track in gained:
            self.memory.put(track)
            identity = track.decision.identity or 0
            self._merged |= {old: identity for old in track.were if old > identity}
        self.learner.note(len(gained))
        self._erase(lost)
        return gained

    def update(self, track: Track) -> None:
        """Takes in a decided track's latest state. `save` writes it."""
        self.memory.put(track)
        self._records.changed(track)

    def save(self) -> None:
        self._erase(self._records.save())

    def forget(self, tracks: list[Track]) -> None:
        """Takes the tracks out of the gallery and their identities."""
        self._records.discard(tracks)
        self.memory.drop(tracks)
        self.learner.note(len(tracks))
        for track in tracks:
            track.decision, track.were = UNDECIDED, ()

    def decide(self, margins: Mapping[Track, float]) -> None:
        """Decides tracks that were seen at once, each if it is clear by its margin."""
        threshold, depth = self.learner.threshold, len(margins) + 1
        options = {
            track: self.memory.choices(track, depth, track.last - self._forget_after)
            for track in margins
        }
        strangers = set()
        while options:
            # The surest match goes first, and takes its identity from the rest.
            track = max(options, key=lambda each: options[each][-1:])
            (second, _), (best, identity) = [_NOBODY, _NOBODY, *options.pop(track)][-2:]
            track.decision = Decision("undecided", None, best if identity else None)
            if best >= threshold and best - second >= margins[track]:
                self._give(track, Decision("matched", identity, best))
                options = {t: [c for c in own if c[1] != identity] for t, own in options.items()}
            elif best < threshold - margins[track]:
                strangers.add(track)
        if new := [track for track in margins if track in strangers]:
            for track, number in zip(new, self._gallery.new_numbers(len(new)), strict=True):
                self._give(track, Decision("new", number, track.decision.similarity))

    def reconsider(self, identities: Iterable[int | None]) -> None:
        """Merges each of these identities with any other that now proves to be the same."""
        least = self.learner.threshold + _MERGE_MARGIN
        for identity in filter(None, identities):
            own = self.current(identity)
            while found := self.memory.partner(own, least):
                own, old = sorted((own, found[1]))
                self._merge(old, own)

    def review(self) -> None:
        """Learns the site and the threshold again, and makes the changes that they show."""
        self.honour_erasures()
        if (people := self.memory.learn()) is None:
            self.reconsider(self.memory.alike(self.learner.threshold + _MERGE_MARGIN))
        else:
            self._regroup(people)

    def honour_erasures(self) -> None:
        """Erases whoever was given to `gallery.remove` under a number that they had before."""
        present = {track.decision.identity for track in self.memory.tracks()}
        if former := [old for old in self._merged if self.current(old) in present]:
            for old in self._gallery.erased_people(former):
                self._gallery.remove(person=self.current(int(old)))
                self._erase(self.memory.tracks(self.current(int(old))))

    def _regroup(self, people: list[list[Track]]) -> None:
        """Makes the identities these people. Each number follows the most of its tracks."""
        shares = Counter(
            (track.decision.identity or 0, person)
            for person, tracks in enumerate(people)
            for track in tracks
        )
        homes = {identity: person for (identity, person), _ in reversed(shares.most_common())}
        numbers: dict[int, int] = {}
        for identity, person in sorted(homes.items()):
            if numbers.setdefault(person, identity) != identity:
                self._merge(identity, numbers[person])
        if new := [person for person in range(len(people)) if person not in numbers]:
            numbers |= zip(new, self._gallery.new_numbers(len(new)), strict=True)
        fresh = set(new)
        for person, tracks in enumerate(people):
            for track in tracks:
                if (old := track.decision.identity or 0) != (into := numbers[person]):
                    track.decision = Decision("new" if person in fresh else "matched", into)
                    track.were = ()
                    self.update(track)
                    self.untold.append(Correction(track.camera, track.name, track.stamp, old, into))

    def _merge(self, old: int, into: int) -> None:
        for track in self.memory.tracks(old):
            track.decision = Decision("matched", into, track.decision.similarity)
            track.were = (*track.were, old)
            self.update(track)
        self._merged[old] = into
        if len(self._merged) > _MERGES_KEPT:
            del self._merged[next(iter(self._merged))]
        self.untold.append(Merge(old, into))

    def _give(self, track: Track, decision: Decision) -> None:
        track.decision, track.decided_at, track.reviewed_at = decision, track.last, track.views
        self.update(track)
        self.learner.note(1, track.camera)

    def _erase(self, tracks: list[Track]) -> None:
        if tracks:
            self.forget(tracks)
            for track in tracks:
                track.erase()
            self.memory.learn()
