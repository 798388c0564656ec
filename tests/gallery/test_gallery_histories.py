"""Whatever happens to the folders and to the file, nothing is lost and nothing erased returns."""

import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from gallery_support import picture, vectors
from reidsdk import Gallery
from reidsdk.gallery import restore
from reidsdk.gallery.indexing import Naming, index_folder
from reidsdk.gallery.storage.database import Database

START = 1_700_000_000
NAMES = ["ann", "bob", "cyd"]
PEOPLE, SIDES, CHOICE = st.sampled_from(NAMES), st.integers(0, 1), st.integers(0, 99)


class Item(NamedTuple):
    """An entry as the plain model has it. Its number, which is its key there, fixes its vector."""

    key: str
    person: str
    time: int
    indexed: bool


class Machine(RuleBasedStateMachine):
    """The model is three dicts by picture number: `files` on disk, `held`, and `backups` of it."""

    embedder = None

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.home = Path(self.folder.name).resolve()
        self.root, self.path = self.home / "shop-0", self.home / "site.db"
        self.sides = [Gallery(self.path, self.embedder, threads=1) for _ in range(2)]
        self.files, self.held, self.backups, self.vectors = {}, {}, [], {}
        self.erased, self.erased_people, self.unmounted, self.step = set(), set(), set(), 0

    def tick(self):
        self.step += 1
        return self.step

    def place(self, number):
        return self.root.joinpath(*self.files[number])

    def mounted(self):
        return [n for n, (person, _) in self.files.items() if person not in self.unmounted]

    def erase(self, doomed):
        """An erasure reaches the backups' entries too."""
        gone = [number for number, item in self.held.items() if doomed(number, item)]
        self.erased |= set(gone)
        for held in (self.held, *self.backups):
            for number in [n for n, item in held.items() if n in gone or doomed(n, item)]:
                del held[number]
        return len(gone)

    @initialize()
    def start(self):
        picture(self.root / "keeper" / "0.bmp", 0, START)
        self.files[0] = ("keeper", "0.bmp")
        self.vectors[0] = self.embedder.embed(self.place(0))[0]
        for person in NAMES:
            self.take_pictures(person)
        self.index(0, False, Naming(("person",)))

    @rule(person=PEOPLE)
    def take_pictures(self, person):
        for _ in range(2 * (person not in self.unmounted)):
            number = self.tick()
            self.files[number] = (person, f"{number}.bmp")
            path = picture(self.place(number), number, START + number)
            self.vectors[number] = self.embedder.embed(path)[0]

    @rule(side=SIDES, person=PEOPLE)
    def add(self, side, person):
        row = vectors(1, 24, number := self.tick())[0]
        self.sides[side].add(number, row, person, time=START + number)
        self.held[number] = Item(str(number), person, START + number, False)
        self.vectors[number] = row / np.linalg.norm(row)

    @rule(side=SIDES, prune=st.booleans(), naming=st.none())
    def index(self, side, prune, naming):
        absent = [n for n, item in self.held.items() if item.indexed and n not in self.mounted()]
        roots = {Path(self.held[n].key).parents[1] for n in absent} if prune else ()
        for root in (self.root, *sorted(roots - {self.root} if roots else ())):
            if root == self.root or any(
                str(root) + "/" in e.key for e in self.sides[side].entries()
            ):
                index_folder(self.sides[side], self.embedder, root, naming=naming, prune=prune)
        for number in absent if prune else ():
            del self.held[number]
        for number in set(self.mounted()) - self.erased:
            if self.files[number][0] in self.erased_people:
                continue
            time = START + number
            self.held[number] = Item(str(self.place(number)), self.files[number][0], time, True)

    @rule()
    def move_folder(self):
        self.root = self.root.rename(self.home / f"shop-{self.tick()}")

    @rule(side=SIDES, choice=CHOICE)
    def rename_picture(self, side, choice):
        number = (numbers := self.mounted())[choice % len(numbers)]
        old = self.place(number)
        self.files[number] = (self.files[number][0], f"renamed-{self.tick()}.bmp")
        old.rename(self.place(number))

    @rule(person=PEOPLE, emptied=st.booleans())
    def unmount_or_mount(self, person, emptied):
        here, away = self.root / person, self.home / person
        if person in self.unmounted:
            shutil.rmtree(here, ignore_errors=True)
            away.rename(here)
        else:
            here.rename(away)
            if emptied:
                here.mkdir()
        self.unmounted ^= {person}

    @rule(side=SIDES, choice=CHOICE)
    def remove(self, side, choice):
        if numbers := sorted(self.held):
            number = numbers[choice % len(numbers)]
            assert self.sides[side].remove(self.held[number].key) == 1
            self.erase(lambda each, _: each == number)

    @rule(side=SIDES, person=PEOPLE)
    def remove_person(self, side, person):
        count = self.erase(lambda _, item: item.person == person)
        self.erased_people.add(person)
        assert self.sides[side].remove(person=person) == count

    @rule(side=SIDES, age=st.integers(-1, 20))
    def expire(self, side, age):
        limit = START + self.step - age
        assert self.sides[side].expire(limit) == self.erase(lambda _, item: item.time < limit)

    @rule(side=SIDES)
    def expire_everything_and_move(self, side):
        self.expire(side, -1)
        self.move_folder()

    @rule(side=SIDES)
    def backup(self, side):
        assert self.sides[side].backup(self.home / f"{len(self.backups)}.db") == len(self.held)
        self.backups.append(dict(self.held))

    @precondition(lambda self: self.backups)
    @rule(choice=CHOICE)
    def restore(self, choice):
        restore(self.path, self.home / f"{choice % len(self.backups)}.db")
        self.held = dict(self.backups[choice % len(self.backups)])

    @rule(side=SIDES)
    def reopen(self, side):
        self.sides[side].close()
        self.sides[side] = Gallery(self.path, threads=1)

    @invariant()
    def the_gallery_is_the_model(self):
        # One side looks only now and then, so that it is often stale when it is next used.
        for gallery in self.sides[: 1 + (self.step % 4 == 0)]:
            found = {entry.key: (entry.person, entry.time) for entry in gallery.entries()}
            assert found == {item.key: (item.person, item.time) for item in self.held.values()}
            for number, item in self.held.items():
                assert gallery.vectors(item.key)[0] @ self.vectors[number] > 0.9999

    def teardown(self):
        for side in self.sides:
            side.close()
        self.folder.cleanup()


@patch("reidsdk.gallery.storage.store.SEGMENT_ENTRIES", 5)
def test_any_history_loses_nothing_and_brings_back_nothing_erased(tiny, monkeypatch):
    configure = Database.configure

    def unflushed(database):
        configure(database)
        database.execute("PRAGMA synchronous = OFF")

    monkeypatch.setattr(Database, "configure", unflushed)
    monkeypatch.setattr(Machine, "embedder", tiny)
    # Shrinking a failure would take minutes.
    options = settings(max_examples=40, stateful_step_count=40, phases=[Phase.generate])
    run_state_machine_as_test(Machine, settings=options)
