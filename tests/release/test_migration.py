"""State of format 1, as a release wrote it, moves into today's format in place."""

import json
import random
from contextlib import closing, nullcontext

import pytest

from stream_app.engine import state
from stream_app.errors import StateDamaged
from stream_app.storage.rocks import RocksStore
from tests.release.in_python import feed, open_stream
from tests.release.stored import assert_same, unpack
from tests.stream_app.engine.invariants import check_engine
from tests.stream_app.engine.support import MemoryStore


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return unpack("0.1.0", tmp_path_factory.mktemp("release"))


@pytest.fixture
def store(folder, monkeypatch):
    """A copy of the release's state, which every Stream then opens."""
    with closing(RocksStore(folder / "stream")) as rocks:
        store = MemoryStore(rocks.scan(b"", 10**6))
    monkeypatch.setattr(RocksStore, "temporary", lambda: nullcontext(store))
    return store


def steps_of(folder):
    story = json.loads((folder / "story.json").read_text())
    return story["upgraded"] + story["last"]


def old_records(store):
    return {key for key in store if key[:1] in b"chp"}


@pytest.mark.parametrize("seed", range(3))
def test_crashes_at_any_point_of_the_move_change_no_bit(folder, store, seed, monkeypatch):
    monkeypatch.setattr(state, "_LEAST_SWEPT", [8, 100, 1000][seed])
    rng, before, outcomes = random.Random(seed), old_records(store), []
    assert {key[:1] for key in before} == {b"c", b"h", b"p"}
    for step in steps_of(folder):
        if rng.random() < 0.5:
            feed(open_stream(folder, None), [step])  # and is never saved
        stream = open_stream(folder, None)
        outcomes += feed(stream, [step])
        stream._engine.checkpoint()
        check_engine(stream._engine)
    assert_same(outcomes, json.loads((folder / "results/stream.json").read_text()))
    assert old_records(store) < before


def test_checkpoints_move_everything_but_the_pairs_that_no_event_has_named(folder, store):
    feed(stream := open_stream(folder, None), steps_of(folder))
    for _ in range(20):
        stream._engine.checkpoint()
    steps = stream._engine._history._state.lanes[0]
    of_pairs = {position.to_bytes(2) for position, step in enumerate(steps) if step.label & 1}
    assert {key[1:3] for key in old_records(store)} <= of_pairs < {n.to_bytes(2) for n in range(len(steps))}


@pytest.mark.parametrize("kind", [b"c", b"h", b"p"])
def test_a_damaged_old_record_is_noticed(folder, store, kind):
    key = max((key for key in store if key[:1] == kind), key=lambda key: len(store[key]))
    store[key] = store[key][:-8]
    with pytest.raises(StateDamaged):
        feed(stream := open_stream(folder, None), steps_of(folder))
        for _ in range(20):
            stream._engine.checkpoint()
