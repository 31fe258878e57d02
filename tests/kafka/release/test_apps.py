"""Apps that a release ran go on under this code, from that release's own broker and state folders."""

import json
import struct
import time
from contextlib import ExitStack, closing

import pytest
from rocksdict import Options, Rdict

from tests.kafka.conftest import started
from tests.release.on_kafka import APPS, App, for_each_app
from tests.release.stored import ARCHIVES, assert_same, unpack

SYNCED_KEY, SYNCED = b"\xffsynced", struct.Struct("<Bqd")  # as stored: format, changelog offset and time


def make_recent(states):
    """A worker rebuilds a copy that is days old, so say that each was written just now."""
    for current in states.rglob("CURRENT"):
        with closing(Rdict(str(current.parent), Options(raw_mode=True))) as table:
            version, offset, _ = SYNCED.unpack(table[SYNCED_KEY])
            table[SYNCED_KEY] = SYNCED.pack(version, offset, time.time())


@pytest.fixture(
    scope="module",
    params=[(version, state) for version in ARCHIVES for state in ("old", "empty")],
    ids="-".join,
)
def upgraded(request, tmp_path_factory):
    """How each app went on, and how it did under the release."""
    version, state = request.param
    folder = unpack(version, tmp_path_factory.mktemp("release"))
    states = folder / ("states" if state == "old" else "empty")
    make_recent(states)

    def go_on(name):
        with App(broker.address, name, folder) as app:
            return app.go_on(states / name)

    with ExitStack() as stack:
        broker = started(stack, folder / "kafka")
        return for_each_app(go_on), json.loads((folder / "results/apps.json").read_text())


@pytest.mark.parametrize("name", APPS)
def test_an_app_goes_on_with_the_same_outcomes_and_verifies(upgraded, name):
    apps, released = upgraded
    outcomes, verified = apps[name].result()
    assert outcomes.keys() == released["outcomes"].keys()
    assert_same(outcomes, released["outcomes"])
    counts = "scores", "rejects", "missing", "repeated", "differing", "unexpected"
    assert {count: verified[count] for count in counts} == {
        count: released["verify"][count] for count in counts
    }
