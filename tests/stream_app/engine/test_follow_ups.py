"""Streams, follow-ups, replacements, withdrawals and history over reference data, against the oracle."""

import random
from math import inf

import pytest

from stream_app.batch.columns import length
from stream_app.batch.packed import pairs_in
from stream_app.engine import CAUSE, Engine, History, Sequencer, derive, join, pack
from stream_app.engine.store import ROW_OF, ROWS, WAITING_FOR, WAITING_ROWS
from stream_app.errors import StateDamaged
from tests import oracle
from tests.stream_app.engine.invariants import check_engine
from tests.stream_app.engine.support import DAY, HOUR, SECOND, MemoryStore, make_spec, run, to_batch, to_rows
from tests.stream_app.engine.test_properties import (
    NUMERIC,
    OTHERS,
    START,
    assert_restarts_change_no_bit,
    batches,
)

STREAMS = """
[streams.logins]
time = "at"
id = "login"
fields = { account = "id", device = "category?", amount = "number?", ok = "bool" }

[followups.auth]
time = "answered_at"
delay = "1h"
fields = { result = "category", risk = "number?" }
"""
REPORT, ACCOUNTS, LOGINS, AUTH = 1, 2, 3, 4
NUMBERS = {"transactions": ["amount", "ceiling"], "frauds": ["amount", "fee", "ceiling"]}
NUMBERS |= {"logins": ["amount", "ok", "ceiling"], "auth": ["amount", "risk"]}
WHERE = {
    "transactions": "status = 'active'",
    "frauds": "amount > 30",
    "logins": "not ok",
    "auth": "result = 'no'",
}


def random_feature(rng, agg):
    stream = rng.choice(["frauds", "auth"] * 3 + ["logins", "transactions"])
    texts = ["device", "status"] + ["result"] * (stream == "auth" and agg != "seen")
    of = rng.choice(
        NUMBERS[stream] if agg in NUMERIC else texts if agg == "seen" else NUMBERS[stream] + texts * 2
    )
    by = rng.choice(
        ['"account"', '"account"', '"status"'] + ['"payee", match = "account"'] * (stream != "logins")
    )
    options = {
        "stream": f'"{stream}"',
        "by": by,
        "agg": f'"{agg}"',
        "of": None if agg in ("count", "since_last", "since_first") and rng.random() < 0.6 else f'"{of}"',
        "window": rng.choice([None, None, '"0s"', '"5h"', '"2d"', '"20d"']),
        "lag": rng.choice([None, None, '"1h"']),
        "ties": rng.choice([None, '"exclude"']),
        "where": rng.choice([None, f'"{WHERE[stream]}"']),
        "default": rng.choice([None, None, '"none"' if agg == "last" and of in texts else "-7"]),
    }
    return ", ".join(f"{key} = {value}" for key, value in options.items() if value)


def random_case(seed, size, lateness=6, disorder=None):
    """Events come up to `lateness` hours early or late. Times fall on a grid, so that ties are common."""
    rng = random.Random(seed)
    aggregations = rng.sample(NUMERIC + OTHERS, rng.choice([3, 11])) + rng.choices(
        ["last", "distinct", "seen"], k=2
    )
    features = {f"f{number}": random_feature(rng, agg) for number, agg in enumerate(aggregations)}
    spec = make_spec(features, 'id = "id"\nlateness = "6h"\nmax_delay = "8d"\nkeep = "15d"', STREAMS)
    accounts, pace = [f"k{n}" for n in range(rng.choice([1, 3, 30]))], rng.choice([0.05, 0.3])
    disorder = rng.choice([0, 0.05, 0.3]) if disorder is None else disorder
    events, now, paid = [], START, 0
    for number in range(size):
        now += HOUR // 2 * (rng.random() < pace)
        at = now + rng.randint(-lateness, lateness) * HOUR // 2 * (rng.random() < disorder)
        account, device = rng.choice(accounts), rng.choice(["a", "b", None, f"d{number % 40}"])
        amount = rng.choice([round(rng.uniform(0, 100), 2)] * 9 + [20.0] * 9 + [9.54e12])
        about = paid - rng.choice(
            [1, 2, 3, rng.randrange(1, 30), rng.randrange(1, 300), -2 * (disorder > 0) or 1]
        )
        follow_up = {"_at": at, "_by_id": True, "id": str(about)}
        match rng.choices([0, REPORT, ACCOUNTS, LOGINS, AUTH], [35, 22, 3, 10, 30])[0]:
            case 0:
                event = {"id": str(paid - (rng.random() < 0.03)), "payee": rng.choice([*accounts, None])}
                event |= {
                    "account": account,
                    "device": device,
                    "amount": amount,
                    "fee": rng.choice([None, 0.1, 2.0]),
                }
                paid += 1
            case 1:
                event = follow_up | {"_stream": REPORT, "_genuine": rng.choice([None, None, 1])}
            case 2:
                status, ceiling = rng.choice(["active", "closed", None]), rng.choice([5.0, 9.1, None])
                event = {"_stream": ACCOUNTS, "holder": account, "status": status, "ceiling": ceiling}
            case 3:
                event = {
                    "_stream": LOGINS,
                    "login": str(number - rng.choice([0, 0, 1, 2])),
                    "account": account,
                }
                event |= {
                    "device": device,
                    "amount": rng.choice([amount, None]),
                    "ok": float(rng.random() < 0.5),
                }
            case 4:
                event = follow_up | {"_stream": AUTH, "result": rng.choice(["yes", "no"])}
                event |= {"risk": rng.choice([None, 0.1, 0.7])} | (
                    {"_at": None} if disorder and rng.random() < 0.2 else {}
                )
        events.append({"_stream": 0, "_at": at} | event)
    return rng, spec, events


def differences(spec, events, rows):
    """The feature of each value that is missing. Any other difference from the oracle fails."""
    for number, (row, exact) in enumerate(zip(rows, oracle.features(spec, events), strict=True)):
        for name, value in exact.items():
            if row[name] != (pytest.approx(value, rel=1e-9, abs=1e-9) if isinstance(value, float) else value):
                assert row["late"] and row[name] is None, (
                    number,
                    name,
                    spec.history.get(name),
                    row[name],
                    value,
                )
                yield spec.history[name]


@pytest.mark.parametrize("seed", range(24))
def test_features_are_exact_with_ties_and_with_early_and_late_arrivals(seed):
    """But for `distinct`, which is missing between two changes to one value that came in the wrong order."""
    _, spec, events = random_case(seed, 3500 if seed % 8 == 0 else 1100)
    rows = run(spec, events, engine := Engine(spec))
    check_engine(engine)
    assert {(one.agg, one.stream) for one in differences(spec, events, rows)} <= {
        ("distinct", "auth"),
        ("distinct", "frauds"),
    }


@pytest.mark.parametrize("seed", range(100, 106))
def test_in_order_every_feature_is_exact(seed):
    _, spec, events = random_case(seed, 1500, disorder=0)
    paid = {event["id"]: event["_at"] for event in reversed(events) if event["_stream"] == 0}
    events = [
        event for event in events if not event.get("_by_id") or paid.get(event["id"], inf) < event["_at"]
    ]
    assert list(differences(spec, events, run(spec, events))) == []


@pytest.mark.parametrize("seed", range(200, 208))
def test_events_beyond_the_lateness_leave_features_exact_or_missing(seed):
    _, spec, events = random_case(seed, 1500, lateness=150, disorder=0.1)
    assert len(list(differences(spec, events, rows := run(spec, events)))) < len(rows) * len(spec.history) / 2


@pytest.mark.parametrize("seed", range(300, 308))
def test_batches_restarts_and_evictions_change_no_bit(seed):
    assert_restarts_change_no_bit(*random_case(seed, 9000 if seed % 4 > 1 else 3000, [6, 900][seed % 2]))


@pytest.mark.parametrize("seed", range(400, 404))
def test_four_shards_that_restart_give_the_bits_of_one(seed):
    rng, spec, events = random_case(seed, 2500)
    intake, stores, rows = MemoryStore(), [MemoryStore() for _ in range(4)], []
    for batch in batches(rng, events):
        admitted, _ = (sequencer := Sequencer(spec, intake)).admit(to_batch(spec, batch))
        intake.write(sequencer.changes())
        histories = [History(spec, store, shard, 4) for shard, store in enumerate(stores)]
        prior = join([pack(history.advance(admitted)) for history in histories])
        rows += to_rows(derive(spec, admitted, prior), [*spec.features, "late"])
        for history, store in zip(histories, stores, strict=True):
            store.write(list(pairs_in(history.changes())))
    assert rows == run(spec, events)


FRAUDS = {"frauds": 'stream = "frauds", by = "account", agg = "count"'}
FRAUDS["stolen"] = 'stream = "frauds", by = "account", agg = "sum", of = "amount"'


def payment(number, at, account="a", amount=0.1):
    return {"_at": at, "id": str(number), "account": account, "amount": amount}


def report(number, at, genuine=None):
    return {"_stream": REPORT, "_by_id": True, "_at": at, "id": str(number), "_genuine": genuine}


def causes(spec, engine, events, now=0):
    refused = engine.process(to_batch(spec, events), now)[1]
    return refused[CAUSE].to_list() if length(refused) else []


def test_a_report_is_withdrawn_months_later_and_leaves_no_residue():
    spec, store = make_spec(FRAUDS, 'id = "id"\nmax_delay = "1d"'), MemoryStore()
    engine = Engine(spec, store)
    run(
        spec,
        [payment("big", 0, amount=1e15), payment("small", 0), report("big", DAY), report("small", DAY)],
        engine,
    )
    for day in range(100):
        run(spec, [payment(f"{day}-{n}", day * DAY + n * HOUR // 2, f"k{n}") for n in range(48)], engine)
        engine.checkpoint()
    later = [report("big", 100 * DAY, genuine=1), payment("x", 100 * DAY - 1), payment("y", 100 * DAY)]
    assert [(row["frauds"], row["stolen"]) for row in run(spec, later, engine)] == [(2, 1e15 + 0.1), (1, 0.1)]


def test_what_is_older_than_keep_leaves_the_store_and_is_not_found():
    spec, store = make_spec(FRAUDS, 'id = "id"\nmax_delay = "1d"\nkeep = "3d"'), MemoryStore()
    engine, sizes = Engine(spec, store), []
    for day in range(20):
        events = [payment(f"{day}-{n}", day * DAY + n * 200 * SECOND, f"k{n % 9}") for n in range(400)]
        run(spec, [*events, report(f"{day}-0", day * DAY + HOUR), payment(f"wrong{day}", 9000 * DAY)], engine)
        engine.checkpoint()
        sizes.append(sum(key[:1] == ROW_OF for key in store))
    assert max(sizes) < 6 * 402 and sum(key[:1] == ROWS for key in store) < 20 + 6 * 3
    assert causes(
        spec, engine, [report("18-1", 20 * DAY), report("17-1", 20.5 * DAY), report("2-1", 3 * DAY)]
    ) == ["unknown_id"]
    assert [some["id"].to_list() for some in engine.expired(inf)] == [["2-1"]]


def test_a_follow_up_waits_for_its_time_and_through_a_restart():
    spec, store = make_spec(FRAUDS, 'id = "id"\nwait = "60s"'), MemoryStore()
    engine = Engine(spec, store)
    assert causes(spec, engine, [report("early", HOUR), report("never", HOUR)], now=1000) == []
    engine.checkpoint()
    engine = Engine(spec, store)
    assert list(engine.expired(1059)) == []
    assert [row["frauds"] for row in run(spec, [payment("early", 0), payment("next", HOUR)], engine)] == [
        0,
        1,
    ]
    assert [some["id"].to_list() for some in engine.expired(1061)] == [["never"]]
    engine.checkpoint()
    assert not [key for key in store if key[:1] in (WAITING_FOR, WAITING_ROWS)]


def test_a_repeat_and_an_older_follow_up_are_refused():
    spec = make_spec(FRAUDS, 'id = "id"')
    events = [
        payment(1, 0),
        report(1, DAY),
        report(1, DAY),
        report(1, HOUR, genuine=1),
        report(1, DAY, genuine=1),
    ]
    assert causes(spec, engine := Engine(spec), events) == ["duplicate", "superseded"]
    assert run(spec, [payment(2, DAY)], engine)[0]["frauds"] == 0


def test_damage_to_the_ledger_is_noticed():
    spec, sound = make_spec(FRAUDS, 'id = "id"'), MemoryStore()
    run(spec, [payment(1, 0), payment(2, 0)], engine := Engine(spec, sound))
    engine.checkpoint()
    (first, _), (block,) = ([key for key in sound if key[:1] == kind] for kind in (ROW_OF, ROWS))
    pointer = sound[first]
    wrong = [(first, pointer[:-1]), (first, pointer[:-1] + b"\1"), (first, pointer[:-1] + b"\2")]
    for change in [*wrong, (block, None), (block, sound[block][:-3]), (block, b"\xff" * 9)]:
        (store := MemoryStore(sound)).write([change])
        with pytest.raises(StateDamaged, match="ledger"):
            run(spec, [report(1, DAY), report(2, DAY)], Engine(spec, store))
