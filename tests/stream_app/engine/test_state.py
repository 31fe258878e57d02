"""What is stored: its size, its removal, and the guards on it."""

import json
import random

import numpy as np
import pytest

from stream_app.batch.columns import Text
from stream_app.engine import Engine, History, arena, summary
from stream_app.engine.store import DEFINITIONS, PAGE, RECORD_PREFIX
from stream_app.errors import HithertoError, InputError
from stream_app.storage.rocks import RocksStore
from tests.stream_app.engine.invariants import check_engine
from tests.stream_app.engine.support import DAY, HOUR, SECOND, MemoryStore, make_spec, run

HOURLY = {
    "total": 'by = "account", agg = "sum", of = "amount", window = "1h"',
    "payees": 'by = "account", agg = "distinct", of = "payee", window = "1h"',
}


def payment(at, account="a", amount=1.0, **fields):
    return {"_at": at, "account": account, "amount": amount, **fields}


def timelines(store):
    return [key for key in store if key[:1] in (RECORD_PREFIX, PAGE)]


def test_a_deep_tree_with_late_events_agrees_with_plain_arrays_across_restarts(tmp_path):
    aggregations = ["count", "sum", "std", "min", "distinct"]
    features = {
        agg: f'by = "account", agg = "{agg}", of = "amount", window = "30000s"' for agg in aggregations
    }
    spec, rng = make_spec(features, 'lateness = "1h"'), np.random.default_rng(1)
    times = (np.arange(80_000) - rng.integers(3600, size=80_000) * (rng.random(80_000) < 0.3)) * SECOND
    amounts = rng.integers(20_000, size=80_000) / 4
    rows = []
    for start in range(0, 80_000, 10_000):
        store = RocksStore(tmp_path)
        engine = Engine(spec, store)
        rows += run(spec, [payment(times[n], "a", amounts[n]) for n in range(start, start + 10_000)], engine)
        check_engine(engine)
        engine.checkpoint()
        check_engine(engine)
        largest = max(len(value) for _, value in store.scan(b"", 10**6))
        store.close()
        assert largest < 2 * 1240 + 32 * 100  # the roots of two trees, and the pairs that fit beside them
    for row in range(5, 80_000, 397):
        seen = amounts[:row][(times[:row] <= times[row]) & (times[:row] >= times[row] - 30_000 * SECOND)]
        if len(seen) > 1:
            exact = [len(seen), seen.sum(), seen.std(ddof=1), seen.min(), len(set(seen))]
            assert [rows[row][agg] for agg in aggregations] == pytest.approx(exact, rel=1e-12)


def test_one_event_on_a_hot_key_rewrites_only_the_way_down_to_its_leaf():
    spec, store = make_spec({"n": 'by = "account", agg = "count", window = "30d"'}), MemoryStore()
    engine = Engine(spec, store)
    run(spec, [payment(n * SECOND) for n in range(50_000)], engine)
    engine.checkpoint()
    before = dict(store)
    run(spec, [payment(50_000 * SECOND)], engine)
    engine.checkpoint()
    assert len(timelines(store)) > 700
    assert len([key for key in timelines(store) if store[key] != before.get(key)]) <= 5


def test_the_checker_of_invariants_notices_any_changed_word_that_holds_the_tree_together():
    spec = make_spec({"n": 'by = "account", agg = "max", of = "amount", window = "1d"'})
    run(spec, [payment(n * SECOND, amount=n) for n in range(200)], engine := Engine(spec))
    check_engine(engine)
    words = engine._history._state.lanes[0][0].cache.memory.arena
    trunk = np.flatnonzero(words == 199 * SECOND).min()
    root = int(words[trunk + arena.ROOT])
    leaf = int(words[root + arena.ENTRIES + arena.CHILD])
    entry = [root + arena.ENTRIES + word for word in range(arena.CHILD_WORDS) if word != summary.SPREAD]
    for place in (
        arena.RECORDS,
        arena.SPARE_NODES,
        trunk + arena.NEWEST,
        root + arena.USED,
        leaf + arena.USED,
        leaf + arena.ENTRIES,
        *entry,
    ):
        words[place] += 1
        with pytest.raises(AssertionError):
            check_engine(engine)
        words[place] -= 1


def test_idle_keys_leave_the_store_and_no_result_changes():
    spec, store, rng = make_spec(HOURLY, 'max_delay = "2d"'), MemoryStore(), random.Random(1)
    engine, rows, events, sizes = Engine(spec, store), [], [], []
    for day in range(40):
        accounts = [f"{day}-{rng.randrange(100)}" if n % 2 else f"hot{day // 3}" for n in range(600)]
        batch = [payment(day * DAY + n * SECOND, who, payee=str(n % 3)) for n, who in enumerate(accounts)]
        rows += run(spec, batch, engine)
        events += batch
        engine.checkpoint()
        sizes.append(len(timelines(store)))
    assert max(sizes[20:]) < 6 * sizes[0]
    assert rows == run(spec, events)


def test_a_busy_key_keeps_only_what_its_window_can_reach():
    spec, store = make_spec(HOURLY, 'lateness = "1h"'), MemoryStore()
    engine, sizes = Engine(spec, store), []
    for day in range(6):
        run(spec, [payment(day * DAY + n * 10 * SECOND, payee=str(n % 9)) for n in range(8640)], engine)
        engine.checkpoint()
        sizes.append(sum(len(store[key]) for key in timelines(store)))
    assert sizes[-1] < 1.2 * sizes[0]
    assert max(sizes) < 8640 * 16  # less than one day's events in one series


def test_a_burst_of_absurd_times_costs_nobody_their_history():
    spec = make_spec(HOURLY)
    ordinary = [payment(n * SECOND, f"k{n % 10}") for n in range(1000)]
    absurd = [payment(40_000 * DAY + n, f"k{n % 10}") for n in range(5000)]
    last = run(spec, [*ordinary, *absurd, payment(1000 * SECOND, "k3")])[-1]
    assert (last["total"], last["late"]) == (100, 0)


def test_an_event_far_behind_the_whole_stream_is_late_and_not_counted_as_zero():
    spec = make_spec(HOURLY)
    stream = [payment(n * HOUR, f"other{n % 2}") for n in range(2000)]
    last = run(spec, [payment(0), *stream, payment(SECOND)])[-1]
    assert (last["total"], last["payees"], last["late"]) == (None, None, 1)


def test_reading_a_key_stores_nothing():
    spec, store = make_spec({"n": 'stream = "frauds", by = "account", agg = "count"'}), MemoryStore()
    engine = Engine(spec, store)
    assert run(spec, [payment(0)], engine)[0]["n"] == 0
    engine.checkpoint()
    assert timelines(store) == []


@pytest.fixture
def stored():
    spec, store = make_spec(HOURLY), MemoryStore()
    engine = Engine(spec, store)
    run(spec, [payment(n) for n in range(200)], engine)
    engine.checkpoint()
    return store


def test_a_changed_definition_is_refused_by_name(stored):
    changed = make_spec(HOURLY | {"total": HOURLY["total"].replace("1h", "2h")})
    with pytest.raises(InputError, match=r"total has changed.*backfill"):
        Engine(changed, stored)


def test_reordering_and_respelling_definitions_keeps_the_state(stored):
    spec = make_spec({name: body.replace("1h", "60m") for name, body in reversed(HOURLY.items())})
    assert run(spec, [payment(200)], Engine(spec, stored))[0]["total"] == 200


def test_another_shard_count_or_format_is_refused(stored):
    with pytest.raises(InputError, match="shard 0 of 1"):
        History(make_spec(HOURLY), stored, shards=2)
    stored[DEFINITIONS] = json.dumps({"version": 3}).encode()
    with pytest.raises(InputError, match="format 3"):
        Engine(make_spec(HOURLY), stored)


def test_a_lost_page_is_an_error_and_not_a_smaller_count(stored):
    del stored[next(key for key in stored if key[:1] == PAGE)]
    with pytest.raises(HithertoError, match="lacks one of its pages"):
        run(make_spec(HOURLY), [payment(200)], Engine(make_spec(HOURLY), stored))


def watched():
    store, asked = MemoryStore(), []
    store.get = lambda keys: asked.extend(keys) or MemoryStore.get(store, keys)
    return store, asked


def test_after_eviction_the_store_is_asked_for_old_keys_and_hardly_for_new_ones():
    spec, (store, asked) = make_spec({"n": 'by = "account", agg = "count"'}), watched()
    engine = Engine(spec, store, cache_bytes=250_000)
    run(spec, [payment(0, f"old{n}") for n in range(2000)], engine)
    accounts = [f"{age}{n}" for n in range(2000) for age in ("old", "new")]
    rows = run(spec, [payment(SECOND, account) for account in accounts], engine)
    assert [row["n"] for row in rows] == [1, 0] * 2000
    assert 2000 <= sum(key.startswith(RECORD_PREFIX + bytes(2)) for key in asked) < 2020  # in the first table


def test_an_event_reads_and_writes_one_record_for_its_key_however_many_series_there_are():
    features = {f"n{n}": f'by = "account", agg = "count", where = "amount > {n}"' for n in range(20)}
    spec, (store, asked) = make_spec(HOURLY | features), watched()
    for at in range(2):
        asked.clear()
        run(spec, [payment(at, amount=99, payee=f"p{at}")], engine := Engine(spec, store))
        engine.checkpoint()
    assert len(timelines(store)) == 1
    assert len(asked) == 2 and timelines(store)[0] in asked  # the other is the reference data's


def test_more_series_than_a_record_holds_share_several():
    features = {f"n{n}": f'by = "account", agg = "count", where = "amount > {n}"' for n in range(150)}
    spec, store = make_spec(features), MemoryStore()
    for start in 0, 100:
        engine = Engine(spec, store)
        last = run(spec, [payment(n, amount=n) for n in range(start, start + 100)], engine)[-1]
        check_engine(engine)
        engine.checkpoint()
    assert [last[name] for name in features] == [198 - n for n in range(150)]
    assert sum(key[:1] == RECORD_PREFIX for key in store) == 3


def test_a_full_cache_keeps_to_its_size_and_keeps_most_of_its_keys_and_all_busy_ones():
    spec, (store, asked), limit = make_spec(HOURLY), watched(), 8 << 20
    engine, held = Engine(spec, store, cache_bytes=limit), []
    store.scan = lambda *_: []  # there is nothing to sweep
    cache = engine._history._state.lanes[0][0].cache
    for number in range(150):
        accounts = [f"{number}-{n}" if n % 100 else f"busy{n % 3}" for n in range(1000)]
        run(spec, [payment(number * SECOND, account, payee="shop") for account in accounts], engine)
        held.append(cache.memory.arena[arena.RECORDS])
        assert 8 * cache.memory.arena[arena.TOP] + cache.memory.buckets.nbytes < limit
    check_engine(engine)
    assert max(held) < 75_000 and min(held[75:]) > 0.6 * max(held[75:])
    assert not any(b"busy" in key for key in asked)


def test_a_key_whose_events_outgrow_the_cache_keeps_only_the_leaves_in_use():
    features = {
        "spent": 'by = "account", agg = "sum", of = "amount", window = "3d"',
        "before": 'by = "account", agg = "max", of = "amount", window = "1d", lag = "1d"',
    }
    spec, chance, limit = make_spec(features, 'lateness = "1h"'), np.random.default_rng(0), 3_000_000
    cached, whole = Engine(spec, MemoryStore(), cache_bytes=limit), Engine(spec)
    for start in range(0, 400_000, 2000):
        delays = chance.choice([0, 0, 0, 50, 3000], 2000) + (chance.random(2000) < 0.002) * 100_000
        times = (np.arange(start, start + 2000) - delays) * 1e6
        batch = {"_stream": np.zeros(2000), "_at": times, "account": Text(["a"] * 2000)}
        batch["amount"] = chance.random(2000)
        found, expected = (engine.process(batch)[0] for engine in (cached, whole))
        assert all(
            np.array_equal(found[name], expected[name], equal_nan=True) for name in [*features, "late"]
        )
    check_engine(cached)
    used = [
        8 * engine._history._state.lanes[0][0].cache.memory.arena[arena.TOP] for engine in (cached, whole)
    ]
    assert used[0] < 1.1 * limit < 0.7 * used[1]
