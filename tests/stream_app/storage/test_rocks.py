"""Damage to RocksDB's files is an error, and never less data."""

import shutil
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from hitherto import Stream
from stream_app.errors import HithertoError, StateDamaged
from stream_app.storage.rocks import RocksStore
from tests.hitherto.test_cases import fit_model

RECORDS = [(b"%05d" % n, b"v" * 100) for n in range(2000)]


def flip(path, share=0.5):
    data = bytearray(path.read_bytes())
    data[int(share * len(data))] ^= 1
    path.write_bytes(data)


def cut(path):
    path.write_bytes(path.read_bytes()[:-40])


@pytest.fixture
def folder(tmp_path):
    for half in RECORDS[:1000], RECORDS[1000:]:
        with closing(RocksStore(tmp_path / "state")) as store:
            store.write(half)
    return store.path


@pytest.mark.parametrize("damage", [flip, cut, lambda path: path.unlink()], ids=["flip", "cut", "delete"])
@pytest.mark.parametrize("file", ["*.sst", "MANIFEST-*", "CURRENT"])
def test_a_damaged_file_is_an_error_on_every_try(folder, file, damage):
    damage(max(folder.glob(file)))
    for read in [lambda store: store.scan(b"", 10**6), lambda store: store.get(list(dict(RECORDS)))] * 2:
        with closing(RocksStore(folder)) as store, pytest.raises(StateDamaged, match=r"state in .* damaged"):
            read(store)


def test_after_a_crash_a_log_may_be_cut_short_but_not_damaged(folder, tmp_path):
    with closing(RocksStore(folder)) as store:
        for number in range(5):
            store.write([(b"new%d" % number, b"v" * 100)])
        torn, damaged = (shutil.copytree(folder, tmp_path / name) for name in ("torn", "damaged"))
    cut(max(torn.glob("*.log")))
    flip(max(damaged.glob("*.log")))
    with closing(RocksStore(torn)) as store:
        assert len(store.scan(b"new", 9)) == 4
    with pytest.raises(StateDamaged, match="checksum"):
        RocksStore(damaged).scan(b"new", 9)


def test_a_folder_that_cannot_be_used_is_not_called_damaged(folder):
    with closing(RocksStore(folder)) as store:
        assert store.scan(b"", 10**6) == RECORDS
        for path in folder, folder / "CURRENT" / "state":
            with pytest.raises(HithertoError, match="cannot use the state in") as caught:
                RocksStore(path).get([b"key"])
            assert not isinstance(caught.value, StateDamaged)


def test_a_flipped_bit_in_a_streams_folder_never_scores_a_repeat(tmp_path):
    model = fit_model(tmp_path / "model")
    events = [
        {"id": f"payment-{n}", "at": 1_700_000_000 + n, "account": "a", "amount": 1, "balance": 1}
        for n in range(2000)
    ]
    with Stream(model, state_dir=tmp_path / "state") as stream:
        assert all("score" in outcome for outcome in stream.score_many(events))
    (table,) = (tmp_path / "state").glob("*.sst")
    flip(table, table.read_bytes().index(b"payment-1000") / table.stat().st_size)
    with pytest.raises(StateDamaged, match="checksum mismatch"):
        Stream(model, state_dir=tmp_path / "state")


CRASH = """
import os, sys
from stream_app.storage.rocks import RocksStore
store = RocksStore(sys.argv[1])
for key in sys.argv[2:]:
    store.db.flush() if key == "flush" else store.write([(key.encode(), b"1")])
os._exit(0)
"""


@pytest.mark.parametrize("runs", [["a", "b", "c"], ["a flush b flush c"]])
def test_a_manifest_that_is_cut_short_after_a_crash_leaves_no_hole(tmp_path, runs):
    """RocksDB would forget the tables that the lost end names, and still apply its later log."""
    for keys in runs:
        subprocess.run([sys.executable, "-c", CRASH, tmp_path / "state", *keys.split()], check=True)
    (manifest,) = (tmp_path / "state").glob("MANIFEST-*")
    whole, found = manifest.read_bytes(), []
    for size in range(len(whole), 0, -7):
        folder = shutil.copytree(tmp_path / "state", tmp_path / str(size))
        (folder / manifest.name).write_bytes(whole[:size])
        with suppress(StateDamaged), closing(RocksStore(folder)) as store:
            found.append((size, store.get([b"a", b"b", b"c"])))
    assert found[0][0] == len(whole) and all(values == [b"1"] * 3 for _, values in found), found
