"""Damaged records are noticed before a kernel trusts them."""

import random
import struct
from contextlib import suppress

import numpy as np
import pytest

from stream_app.batch import columns
from stream_app.batch.columns import Text
from stream_app.engine import Engine, join, pack
from stream_app.errors import InputError, StateDamaged
from tests.stream_app.engine.support import HOUR, SECOND, MemoryStore, make_spec, run

SPEC = make_spec(
    {
        "total": 'by = "account", agg = "sum", of = "amount", window = "1d"',
        "device_before": 'by = "account", agg = "last", of = "device"',
    },
    'id = "id"\nrepeat_horizon = 600',
)
ACCOUNTS = ["hot", "once", *(f"k{n}" for n in range(9))]
WORDS = [0, 1, 2, 3, -1, 0.5, 15, 16, 17, 1e9, 1e300, -1e300, np.inf, -np.inf, np.nan]


def payment(number, account, at, device=None):
    return {"_at": at, "id": str(number), "account": account, "amount": 1.0, "device": device}


def go_on(store):
    """Read every record, then write to every key."""
    engine = Engine(SPEC, store)
    rows = run(SPEC, [payment(name, name, 2 * HOUR) for name in ACCOUNTS], engine)
    run(SPEC, [payment(f"leaf{n}", "hot", n * 30 * SECOND) for n in range(50)], engine)
    later = [payment(f"{name}{n}", name, (2 + n * n) * HOUR, name) for n in range(1, 9) for name in ACCOUNTS]
    rows += run(SPEC, later, engine)
    engine.checkpoint()
    return rows


@pytest.fixture(scope="module")
def sound():
    names = ["once", *(f"k{n % 9}" if n % 7 == 0 else "hot" for n in range(1500))]
    store = MemoryStore()
    engine = Engine(SPEC, store)
    run(SPEC, [payment(n, name, n * SECOND, name) for n, name in enumerate(names)], engine)
    engine.checkpoint()
    store.write(
        [(key, None) for key in list(store) if key[:1] in b"il"]
    )  # the ledger's rows have their own test
    return store


def changed(store, key, value):
    store = MemoryStore(store)
    store.write([(key, value)])
    return store


def test_every_record_of_a_wrong_length_is_noticed(sound):
    assert {key[:1] for key in sound} == set(map(str.encode, "dekmnstu"))
    assert go_on(MemoryStore(sound))[0]["total"] == 1285
    for key, value in sound.items():
        for wrong in {b"", value[:-1], value[:-8], value + b"x", value + bytes(8), value + bytes(4000)}:
            with pytest.raises(StateDamaged, match="; restore the state folder"):
                go_on(changed(sound, key, wrong))


def test_a_node_that_lacks_a_whole_entry_is_noticed(sound):
    for key, value in sound.items():
        if key[:1] in b"kn":
            for cut in 16, 72:
                with pytest.raises(StateDamaged):
                    go_on(changed(sound, key, value[:-cut]))


def test_a_missing_record_that_others_depend_on_is_noticed(sound):
    last_ids = max(key for key in sound if key[:1] == b"s")
    for key in sound.keys() - {last_ids}:
        if key[:1] not in b"ek":
            with pytest.raises(StateDamaged):
                go_on(changed(sound, key, None))


def test_a_page_that_is_named_twice_is_noticed(sound):
    key = next(key for key in sound if key[:1] == b"k" and b"hot" in key)
    words = np.frombuffer(sound[key]).copy()
    root = np.flatnonzero(words == 2)[0] + 9  # after the trunk of a tree of that height
    words[root + 17] = words[root + 8]
    with pytest.raises(StateDamaged, match="twice"):
        go_on(changed(sound, key, words.tobytes()))


@pytest.mark.parametrize("seed", range(4))
def test_random_damage_is_noticed_or_harms_no_memory(sound, seed):
    rng, noticed = random.Random(seed), 0
    for _ in range(150):
        key = rng.choice([key for key in sound if key[:1] == rng.choice([b"k", key[:1]])])
        value, at = bytearray(sound[key]), rng.randrange(min(len(sound[key]), rng.choice([24, 240, 9999])))
        match rng.randrange(5):
            case 0:
                value[at] ^= 1 << rng.randrange(8)
            case 1 | 2:
                value[at - at % 8 : at - at % 8 + 8] = struct.pack("d", rng.choice(WORDS))
            case 3:
                value[at:] = rng.randbytes(rng.choice([0, len(value) - at]))
            case 4:
                value = rng.choice(list(sound.values()))
        with suppress(InputError):  # definitions that are still readable look like another spec's
            try:
                assert len(go_on(changed(sound, key, bytes(value)))) == 9 * len(ACCOUNTS)
            except StateDamaged:
                noticed += 1
    assert noticed > 50


def test_an_engine_that_met_damage_neither_goes_on_nor_saves(sound):
    store = changed(sound, next(key for key in sound if key[:1] == b"n"), None)
    engine, before = Engine(SPEC, store), dict(store)
    for number in "ab":
        with pytest.raises(StateDamaged, match="lacks one of its pages"):
            run(SPEC, [payment(number, "hot", HOUR)], engine)
    with pytest.raises(StateDamaged):
        engine.checkpoint()
    assert store == before


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (columns.encode({"a": np.zeros(2), "b": Text(["x"])}), "'a' has 2 and 'b' has 1"),
        (b"\x81\xa1a\xc4\x03abc", "'a' has 3 bytes"),
        (columns.encode({"a": np.zeros(2)})[:-1], "truncated"),
    ],
)
def test_a_batch_that_is_not_whole_columns_is_refused(data, cause):
    with pytest.raises(ValueError, match=cause):
        columns.decode(data)


def test_parts_that_are_damaged_or_do_not_match_are_not_joined():
    prior = {"n": np.array([1.0, np.nan, 3.0]), "late": np.zeros(3)}
    part = columns.decode(good := pack(prior), ragged=True)
    wrong = [
        *({name: part[name] for name in part if name != lost} for lost in part),
        *(part | {name: np.append(part[name], 1.0)} for name in part),
        *(part | {name: Text(["x"] * len(part[name]))} for name in part),
        *(part | {"_": np.array([size])} for size in (-1, 2, 4, 1e18, np.nan, np.inf)),
    ]
    assert join([good, good])["n"][2] == 3
    for bad in [*map(columns.encode, wrong), good[:-1], pack({"late": np.zeros(3)})]:
        with pytest.raises(StateDamaged):
            join([good, bad])
