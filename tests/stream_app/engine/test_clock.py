"""One wrong clock costs no other account anything, and time that really passes still drops old state."""

import random

import numpy as np
import pytest

from stream_app.batch.columns import Text
from stream_app.engine import Engine, History, Sequencer
from stream_app.engine.clock import BLOCK, BLOCKS_OF_DOUBT, CLOCK, PUNCTUAL, SETTLED, Clock
from tests import oracle
from tests.stream_app.engine.support import DAY, HOUR, SECOND, MemoryStore, make_spec, run, to_batch

OWN = {
    "count": 'by = "account", agg = "count", window = "1d"',
    "total": 'by = "account", agg = "sum", of = "amount"',
    "payees": 'by = "account", agg = "distinct", of = "payee", window = "7d"',
}
SHARED = OWN | {
    "received": 'by = "payee", agg = "sum", of = "amount", window = "1h"',
    "payers": 'by = "payee", agg = "distinct", of = "account", window = "1h"',
}
NOW, MINUTE, YEAR = 1_700_000_000 * SECOND, 60 * SECOND, 365 * DAY


def traffic(start, size, step=MINUTE, name="k", accounts=20):
    rng = random.Random(start)
    return [
        {"_at": start + n * step, "account": f"{name}{n % accounts}", "payee": f"m{rng.randrange(5)}"}
        | {"amount": n % 7}
        for n in range(size)
    ]


def wrong(ahead, size, step=SECOND, accounts=1):
    return traffic(NOW + ahead, size, step, "wrong", accounts)


WRONG_CLOCKS = {
    "ten years": wrong(10 * YEAR, 256),
    "ten years, many accounts": wrong(10 * YEAR, 256, MINUTE, accounts=99),
    "ten years, thousands": wrong(10 * YEAR, 3000, accounts=99),
    "ten years, for months": wrong(10 * YEAR, 2000, HOUR),
    "two months, many accounts": wrong(60 * DAY, 600, accounts=99),
    "stairs": wrong(25 * DAY, 512) + wrong(50 * DAY, 512),
    "long stairs": [event for n in range(1, 9) for event in wrong(25 * n * DAY, 512)],
    "racing": wrong(2 * DAY, 1500, 2 * HOUR),
    "ten years behind": wrong(-10 * YEAR, 600, accounts=99),
}


def assert_unaffected(features, before, bad, after):
    spec = make_spec(features)
    events = [*before, *bad, *after]
    rows = [row for row, event in zip(run(spec, events), events, strict=True) if event["account"][0] == "k"]
    assert rows == run(spec, before + after)
    assert not any(row["late"] for row in rows)


@pytest.mark.parametrize("features", [OWN, SHARED], ids=["own keys", "shared keys"])
@pytest.mark.parametrize("earlier", [0, 20, 256, 700])
@pytest.mark.parametrize("name", WRONG_CLOCKS)
def test_a_wrong_clock_changes_no_other_account(name, earlier, features):
    right = traffic(NOW, earlier + 1000)
    assert_unaffected(features, right[:earlier], WRONG_CLOCKS[name], right[earlier:])


@pytest.mark.parametrize("earlier", [0, 700])
@pytest.mark.parametrize("name", ["ten years", "stairs"])
def test_a_wrong_clock_changes_no_other_customer_of_the_only_merchant(name, earlier):
    right, bad = ([one | {"payee": "m"} for one in some] for some in (traffic(NOW, 999), WRONG_CLOCKS[name]))
    assert_unaffected(SHARED, right[:earlier], bad, right[earlier:])


@pytest.mark.parametrize("accounts", [1, 99])
def test_stairs_change_no_other_account_of_an_old_app(accounts):
    stairs = [event for n in range(1, 5) for event in wrong(25 * n * DAY, 512, accounts=accounts)]
    assert_unaffected(SHARED, traffic(NOW - 4000 * HOUR, 4000, HOUR), stairs, traffic(NOW, 900))


def test_a_clock_that_creeps_ahead_in_a_flood_changes_no_other_account():
    right, flood = traffic(NOW - 600 * MINUTE, 700), wrong(0, 4000, HOUR)
    mixed = [event for n in range(100) for event in (*flood[40 * n : 40 * n + 40], right[600 + n])]
    spec, events = make_spec(SHARED), right[:600] + mixed
    for row, exact, event in zip(run(spec, events), oracle.features(spec, events), events, strict=True):
        if event["account"][0] == "k":
            assert ({name: row[name] for name in exact}, row["late"]) == (exact, 0)


def test_one_very_old_time_in_a_young_app_changes_no_other_account():
    right = traffic(NOW, 600)
    assert_unaffected(
        SHARED, right[:100], wrong(25 * DAY, 9) + wrong(-YEAR, 1) + wrong(-2 * YEAR, 1), right[100:]
    )


def test_a_late_transaction_is_still_marked_beside_a_wrong_clock():
    right = traffic(NOW - 900 * HOUR, 900, HOUR)
    rows = run(make_spec(SHARED), [*right, *wrong(25 * DAY, 512), right[-1], right[-100], right[0]])
    assert [row["late"] for row in rows[-3:]] == [0, 1, 1]


def settled(times, accounts=20, clock=None):
    names = Text([f"k{n}" for n in range(accounts)] * (len(times) // accounts + 1))[: len(times)]
    batch = {"_stream": np.zeros(len(times)), "_at": np.array(times, float), "account": names}
    columns = (clock or Clock(make_spec(OWN))).stamp(batch)
    return columns.get(SETTLED, columns[CLOCK])


def test_after_a_real_gap_time_goes_on_once_the_traffic_has_lasted():
    times = np.arange(20_000) * 10 * MINUTE
    times[7000:] += 20 * DAY
    clocks = settled(times)
    assert clocks[7000 + 29 * 144] < times[7000]
    assert times[-1] - clocks[-1] < 4 * DAY


def test_a_stream_that_rests_at_weekends_keeps_time():
    times = np.arange(100_000) * 10 * MINUTE
    times = times[times // DAY % 7 < 5]
    assert (times - settled(times))[20_000:].max() < 80 * DAY


@pytest.mark.parametrize(("accounts", "leap"), [(1, 0), (20, YEAR)])
def test_any_doubt_ends_but_not_at_a_wrong_time(accounts, leap):
    last = BLOCK * BLOCKS_OF_DOUBT
    times = np.arange(last + 9 * BLOCK) * SECOND
    times[2 * BLOCK :] += leap
    times[last - 2 * BLOCK : last + 4 * BLOCK] += 20 * DAY
    assert times[last // 3] < settled(times, accounts)[-1] <= times[-1]


def test_ordinary_traffic_has_the_clock_of_its_blocks_and_no_further_columns():
    spec, events = make_spec(SHARED), traffic(NOW, 9 * BLOCK, HOUR)
    sequencer = Sequencer(spec)
    young, old = (sequencer.admit(to_batch(spec, part))[0] for part in (events[:1500], events[1500:]))
    proposed = [-np.inf, *(event["_at"] for event in events[15::BLOCK])]
    assert [*young[CLOCK], *old[CLOCK]] == np.repeat(proposed[:9], BLOCK).tolist()
    assert SETTLED in young
    assert not {SETTLED, PUNCTUAL} & {*old}


def test_a_clock_stored_by_the_first_release_goes_on():
    times, clock = np.arange(9 * BLOCK) * HOUR, Clock(make_spec(OWN))
    block = 6 * BLOCK
    clock.restore(np.array([times[block - BLOCK + 15], 255, 0, *times[block : block + 16]], float).tobytes())
    assert settled(times[block + 255 :], clock=clock).tolist() == settled(times)[block + 255 :].tolist()


def test_a_journal_with_only_a_clock_column_is_dropped_and_marked_by_it():
    spec = make_spec(SHARED)
    batch = to_batch(spec, traffic(NOW, 2)) | {CLOCK: np.array([NOW, NOW + YEAR], float)}
    prior = History(spec).advance(batch)
    assert prior["late"].tolist() == [0, 1]
    assert np.isnan(prior["payees"]).tolist() == [False, True]


def test_old_state_is_still_dropped_after_a_wrong_start():
    spec, store = make_spec({"count": OWN["count"]}, 'max_delay = "2d"'), MemoryStore()
    engine, sizes = Engine(spec, store), []
    run(spec, wrong(10 * YEAR, 600, accounts=9), engine)
    for day in range(30):
        run(spec, traffic(NOW + day * DAY, 600, name=f"{day}-", accounts=100), engine)
        engine.checkpoint()
        sizes.append(len(store))
    assert max(sizes) < 700
