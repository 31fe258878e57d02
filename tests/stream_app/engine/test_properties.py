"""Random specs on random streams, against the oracle and against other ways of running the same stream."""

import random
from collections import defaultdict
from itertools import pairwise

import pytest

from stream_app.engine import Engine, History, Sequencer, derive, join, pack
from tests import oracle
from tests.stream_app.engine.invariants import check_engine
from tests.stream_app.engine.support import DAY, HOUR, SECOND, MemoryStore, make_spec, run, to_batch, to_rows

NUMERIC = ["sum", "mean", "std", "min", "max"]
OTHERS = ["count", "distinct", "last", "since_last", "since_first", "seen"]
START, LATENESS, ABSURD = 1_700_000_000 * SECOND, 6 * HOUR, 3e15


def random_feature(rng, agg):
    of = rng.choice(["amount", "fee"] if agg in NUMERIC else ["amount", "fee", "device", "payee"])
    by, match = rng.choice(
        [
            ('"account"', None),
            ('"account"', None),
            ('"payee"', None),
            ('"payee"', '"account"'),
            ('["account", "payee"]', None),
            ('["account", "payee"]', '["payee", "account"]'),
        ]
    )
    text = agg == "last" and of in ("device", "payee")
    options = {
        "by": by,
        "match": match,
        "agg": f'"{agg}"',
        "of": None if agg in ("count", "since_last", "since_first") and rng.random() < 0.6 else f'"{of}"',
        "window": rng.choice([None, '"0s"', '"1h"', '"5h"', '"2d"', '"20d"']),
        "lag": rng.choice([None, None, '"1h"', '"1d"']),
        "ties": rng.choice([None, '"exclude"']),
        "where": rng.choice([None, None, "\"device = 'a' or amount > 50\"", '"not fee < 3"']),
        "default": rng.choice([None, None, '"none"' if text else "-7"]),
        "stream": rng.choice([None, None, None, '"frauds"']),
    }
    return ", ".join(f"{key} = {value}" for key, value in options.items() if value)


def random_case(seed, size):
    """Times fall on a grid, so that ties and window edges are common."""
    rng = random.Random(seed)
    aggregations = rng.sample(NUMERIC + OTHERS, rng.choice([2, 11])) + rng.choices(NUMERIC + OTHERS, k=2)
    features = {f"f{number}": random_feature(rng, agg) for number, agg in enumerate(aggregations)}
    ids = rng.choice(["", 'id = "id"', 'id = "id"\nrepeat_horizon = 150'])
    spec = make_spec(features, f'lateness = "6h"\nmax_delay = "8d"\n{ids}')
    accounts = [f"k{n}" * (1 + n % 2 * 8) for n in range(rng.choice([2, 6, 60]))]
    grid, pace, disorder = rng.choice([HOUR, HOUR // 4]), rng.choice([0.1, 0.5]), rng.choice([0, 0.05, 0.3])
    events, now = [], START
    for number in range(size):
        now += grid * (rng.random() < pace)
        account, payee = (accounts[int(len(accounts) * rng.random() ** 3)] for _ in range(2))
        delay = grid * rng.choice([1, 5, 6, 7, 24, 25, 100, 900]) + rng.choice([0, 0, 1, -1])
        at = (
            now
            - delay * (rng.random() < disorder)
            + (rng.random() < disorder / 20 and number > 500) * 30_000 * DAY
        )
        if rng.random() < 0.05:
            status, ceiling = rng.choice(["active", "gelöscht", None]), rng.choice([5.0, 9.0, None])
            events.append({"_stream": 2, "_at": at, "holder": account, "status": status, "ceiling": ceiling})
            continue
        events.append(
            {
                "_stream": int(rng.random() < 0.2),
                "_at": at,
                "id": str(rng.randrange(number + 1) if rng.random() < 0.1 else number),
                "account": account,
                "payee": rng.choice([payee] * 5 + [None]),
                "device": rng.choice(["a", "b", "", None, f"d{number % 40}"]),
                "amount": rng.choice([round(rng.uniform(0, 100), 2)] * 30 + [0.0, 20.0, 9.54e12]),
                "fee": rng.choice([None, 0.1, 2.0, 3.0, 4.5]),
            }
        )
    return rng, spec, events


def with_wrong_clocks(rng, events):
    """Bursts of transactions with a wrong clock, marked `wrong`. They pay the payees of the others."""
    models = [event for event in events if event["_stream"] == 0]
    for start in sorted({rng.choice([0, 20, 256, rng.randrange(len(events))]) for _ in range(3)})[::-1]:
        accounts, step = rng.choice([(1, SECOND), (1, HOUR), (40, SECOND)])
        ahead = rng.choice([25, 50, 3650]) * DAY + max(one["_at"] for one in models if one["_at"] < ABSURD)
        burst = [
            rng.choice(models)
            | {"_at": ahead + n * step, "id": f"w{start}-{n}", "account": f"w{n % accounts}", "wrong": True}
            for n in range(rng.choice([1, 256, 600]))
        ]
        events = events[:start] + burst + events[start:]
    return events


def clocked_case(seed, size):
    rng, spec, events = random_case(seed, size)
    return rng, spec, with_wrong_clocks(rng, events) if seed % 2 else events


def with_many_payees(rng, events):
    """Busy accounts then have more pairs than their records hold."""
    return [
        event | {"payee": f"p{rng.randrange(200)}"} if "payee" in event and rng.random() < 0.6 else event
        for event in events
    ]


def batches(rng, events):
    cuts = sorted(rng.choices(range(len(events)), k=rng.choice([3, 40])))
    return [events[start:stop] for start, stop in pairwise([0, *cuts, len(events)])]


@pytest.mark.parametrize("seed", range(60))
def test_features_are_exact_unless_the_event_is_late_and_then_exact_or_missing(seed):
    _, spec, events = random_case(seed, 2500 if seed % 6 == 0 else 900)
    assert_exact_or_late(spec, events)


@pytest.mark.parametrize("seed", range(700, 708))
def test_keys_with_many_pairs_are_exact_through_restarts_and_evictions(seed):
    rng, _, events = random_case(seed, 2500)
    features = {
        f"{agg}{number}": f'by = "account", agg = "{agg}", of = "payee"{more}'
        for agg in ("seen", "distinct")
        for number, more in enumerate([', window = "5h"', ', match = "payee"', ', window = "2d", lag = "1h"'])
        if rng.random() < 0.7 or not number
    }
    spec, events = make_spec(features, 'lateness = "6h"\nmax_delay = "8d"'), with_many_payees(rng, events)
    assert_exact_or_late(spec, events)
    assert_restarts_change_no_bit(rng, spec, events)


@pytest.mark.parametrize("seed", range(500, 530))
def test_wrong_clocks_make_no_feature_wrong_and_no_other_transaction_late(seed):
    rng, spec, events = random_case(seed, 1200)
    since_the_start = [event for event in events if event["_at"] >= START]
    assert_exact_or_late(spec, with_wrong_clocks(rng, since_the_start))


@pytest.mark.parametrize("seed", range(600, 620))
def test_clocks_that_are_wrong_both_ways_make_no_feature_wrong(seed):
    rng, spec, events = random_case(seed, 1200)
    for start in range(0, len(events), 300):
        shift = rng.choice([0, 0, 2, -2, 7, 20, -20, 3650]) * DAY
        for event in events[start : start + rng.choice([20, 300, 600])]:
            event["_at"] += shift
    assert_exact_or_late(spec, events, any_may_be_late=True)


def assert_exact_or_late(spec, events, any_may_be_late=False):
    rows, expected = run(spec, events, engine := Engine(spec)), oracle.features(spec, events)
    check_engine(engine)
    for number, (row, exact, timely) in enumerate(zip(rows, expected, in_time(spec, events), strict=True)):
        timely = set() if any_may_be_late else timely
        for name, value in exact.items():
            if name in timely or not (row["late"] and row[name] is None):
                close = pytest.approx(value, rel=1e-9, abs=1e-9) if isinstance(value, float) else value
                assert row[name] == close, (number, name, spec.history.get(name))
        assert not (row["late"] and timely == set(exact)), number


def in_time(spec, events):
    """For each transaction, the features for whose key it is within the lateness."""
    declared = spec.joins | spec.history
    newest, stream_newest, transactions = defaultdict(int), 0, 0
    misled = set()  # payees with a wrong time, which only a transaction that is on time can overrule
    for event in oracle.accepted(spec, events):
        transactions += event["_stream"] == 0
        if event.get("wrong"):
            misled.add(event["payee"])
            yield set()
            continue
        if event["_stream"] == 0:
            punctual = transactions > 16 and event["_at"] >= stream_newest - LATENESS
            yield {
                name
                for name, feature in declared.items()
                if ABSURD > event["_at"] >= stream_newest - 8 * DAY
                and (punctual or not misled & {*map(event.get, feature.lookup)})
                and event["_at"] >= newest[name, *map(event.get, feature.lookup)] - LATENESS
            }
        for name, feature in spec.history.items():
            if spec.streams[event["_stream"]] == feature.stream:
                key = name, *map(event.get, feature.key)
                if event["_at"] < ABSURD:
                    newest[key] = max(newest[key], event["_at"])
        if event["_at"] < ABSURD:
            stream_newest = max(stream_newest, event["_at"])


@pytest.mark.parametrize("seed", range(100, 130))
def test_batches_restarts_and_evictions_change_no_bit(seed):
    assert_restarts_change_no_bit(*clocked_case(seed, 4000))


def assert_restarts_change_no_bit(rng, spec, events):
    store, rows = MemoryStore(), []
    engine = Engine(spec, store)
    for batch in batches(rng, events):
        rows += run(spec, batch, engine)
        if len(rows) % 8 == 0:
            check_engine(engine)
        if rng.random() < 0.6:
            engine.checkpoint()
            if rng.random() < 0.5:
                engine = Engine(spec, store, cache_bytes=rng.choice([0, 10**9]))
    assert rows == run(spec, events)


@pytest.mark.parametrize("seed", range(200, 210))
def test_later_events_change_no_bit(seed):
    rng, spec, events = random_case(seed, 1500)
    earlier = run(spec, events[: rng.randrange(100, 1400)])
    assert earlier
    assert run(spec, events)[: len(earlier)] == earlier


@pytest.mark.parametrize(("seed", "shards"), [(seed, [2, 3, 8][seed % 3]) for seed in range(300, 312)])
def test_the_shard_count_changes_no_bit(seed, shards):
    rng, spec, events = clocked_case(seed, 1500)
    sequencer, rows = Sequencer(spec), []
    histories = [History(spec, shard=shard, shards=shards) for shard in range(shards)]
    for batch in batches(rng, events):
        admitted, _ = sequencer.admit(to_batch(spec, batch))
        prior = join([pack(history.advance(admitted)) for history in histories])
        rows += to_rows(derive(spec, admitted, prior), [*spec.features, "late"])
    assert rows == run(spec, events)


@pytest.mark.parametrize("seed", range(400, 404))
def test_a_batch_large_enough_for_threads_changes_no_bit(seed):
    _, spec, events = random_case(seed, 36_000)
    engine = Engine(spec)
    pieces = [run(spec, events[start : start + 900], engine) for start in range(0, len(events), 900)]
    assert run(spec, events) == [row for piece in pieces for row in piece]


def test_nested_windows_have_the_bits_that_each_has_alone():
    def window(seconds, more=""):
        return f'by = "account", agg = "std", of = "amount", window = "{seconds}s"{more}'

    chance = random.Random(0)
    events = [
        {
            "_at": (n - chance.choice([0, 0, 40])) * SECOND,
            "account": "a",
            "amount": chance.lognormvariate(0, 3),
        }
        for n in range(4000)
    ]
    nested = {f"w{seconds}": window(seconds) for seconds in (3, 20, 50, 70, 130, 140, 1500, 1510)}
    widest = {"widest": window(2000, ', ties = "exclude"')}  # so that every spec keeps the same tree
    together = run(make_spec(nested | widest), events)
    for name, feature in nested.items():
        alone = run(make_spec({name: feature} | widest), events)
        assert [row[name] for row in together] == [row[name] for row in alone]
