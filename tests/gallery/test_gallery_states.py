"""After any changes, through either of two openings, a gallery equals a fresh one."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from gallery_support import bytes_in, card, has_trace, vectors
from reidsdk import END, Gallery, KReciprocal

KEYS = st.lists(st.integers(0, 39).map(str), unique=True, min_size=1, max_size=14)
PEOPLE = st.sampled_from(["Ada", "Bo", "Cy"])
SIDES = st.integers(0, 1)
RERANKS = st.sampled_from([None, END(1, 1), END(3, 5, 2), KReciprocal(4, 2), "auto"])
QUERIES = vectors(3, seed=10**6)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / "site.db"
        self.sides = [Gallery(self.path, card(), threads=1) for _ in range(2)]
        self.entries, self.erased, self.step = {}, [], 0

    def forget(self, keys):
        gone = [self.entries.pop(key)[0] for key in keys if key in self.entries]
        self.erased += gone
        return len(gone)

    @rule(side=SIDES, keys=KEYS, person=PEOPLE, camera=st.integers(0, 2), twins=st.booleans())
    def add(self, side, keys, person, camera, twins):
        self.step += 1
        rows = vectors(len(keys), seed=self.step)
        if twins:  # The same direction in other bytes, so that ties need an order.
            rows = rows[:1] * 2.0 ** np.arange(len(keys), dtype=np.float32)[:, None]
        self.sides[side].add(keys, rows, person, camera, self.step)
        self.forget(keys)
        for key, row in zip(keys, rows, strict=True):
            self.entries[key] = (row, person, camera, self.step)

    @rule(side=SIDES, keys=KEYS)
    def remove(self, side, keys):
        assert self.sides[side].remove(keys) == self.forget(keys)

    @rule(side=SIDES, person=PEOPLE)
    def remove_person(self, side, person):
        keys = [key for key, entry in self.entries.items() if entry[1] == person]
        assert self.sides[side].remove(person=person) == self.forget(keys)

    @rule(side=SIDES, age=st.integers(2, 8))
    def expire(self, side, age):
        keys = [key for key, entry in self.entries.items() if entry[3] < self.step - age]
        assert self.sides[side].expire(self.step - age) == self.forget(keys)

    @rule(side=SIDES)
    def reopen(self, side):
        self.sides[side].close()
        self.sides[side] = Gallery(self.path, threads=1)

    @rule(side=SIDES, rerank=RERANKS)
    def prepare(self, side, rerank):
        self.sides[side].prepare(rerank)

    @rule(side=SIDES, rerank=RERANKS)
    def search(self, side, rerank):
        with Gallery(":memory:", card(), threads=1) as fresh:
            if self.entries:
                fresh.add(list(self.entries), *zip(*self.entries.values(), strict=True))
            assert self.sides[side].entries() == fresh.entries()
            for options in (
                {"k": 40},
                {"k": 3, "cameras": [0, 2]},
                {"group_by": "person", "cameras": [0, 1]},
            ):
                expected = fresh.search(QUERIES, rerank=rerank, **options)
                assert self.sides[side].search(QUERIES, rerank=rerank, **options) == expected

    @invariant()
    def erased_vectors_are_gone(self):
        if self.erased:
            data = bytes_in(self.path.parent)
            assert not any(has_trace(data, vector) for vector in self.erased)
            self.erased.clear()

    def teardown(self):
        try:
            for side in range(2):
                self.search(side, END(3, 5, 2))
        finally:
            for side in self.sides:
                side.close()
            self.folder.cleanup()


# Small limits, so that a few dozen entries split and merge segments and wear out the index.
@patch("reidsdk.gallery.storage.store.SEGMENT_ENTRIES", 5)
@patch("reidsdk.gallery.storage.mirror._SPARE_ROWS", 8)
def test_any_history_equals_a_fresh_gallery():
    options = settings(
        max_examples=50, stateful_step_count=40, deadline=None, derandomize=True, database=None
    )
    run_state_machine_as_test(Machine, settings=options)
