import tempfile
from contextlib import closing

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hitherto.training.files import order
from hitherto.training.files.events import with_others, with_reports
from hitherto.training.files.order import ORDER
from hitherto.training.files.rejects import Rejects
from hitherto.training.files.spool import Spool
from stream_app.batch.columns import concat, from_frame, to_frame
from stream_app.errors import InputError

REPORTS = '[history.frauds]\nstream = "frauds"\nby = "account"\nagg = "count"'
TIERS = '[reference.tiers]\nby = "account"\ntime = "since"\nfields = { tier = "category" }'

examples = settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
keys = st.lists(st.integers(0, 9), min_size=1, max_size=30)


def pieces(keys, size, **columns):
    frame = pl.DataFrame({ORDER: keys, "row": range(len(keys)), **columns})
    return map(from_frame, frame.iter_slices(size))


def joined(batches):
    return to_frame(concat(batches), {})


@examples
@given(keys, st.integers(1, 6), st.integers(1, 200))
def test_a_sort_that_spills_is_stable_and_cleans_up(monkeypatch, tmp_path, keys, size, memory):
    monkeypatch.setattr(order, "MEMORY_BYTES", memory)
    monkeypatch.setattr(order, "_SPILLED_ROWS", 3)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with closing(Spool()) as spool:
        frames, count = order.sort(pieces(keys, size), spool)
        assert (spool.nbytes > 0) == (16 * count > memory)
        assert joined(frames)["row"].to_list() == sorted(range(len(keys)), key=keys.__getitem__)
    assert not any(tmp_path.iterdir())


@examples
@given(keys, keys, st.integers(1, 6), st.integers(1, 6))
def test_reference_rows_come_before_the_first_event_that_can_see_them(arrivals, changes, size, other):
    waiting, expected = sorted(changes), []
    for key in arrivals:
        expected += [(change, 1) for change in waiting if change <= key] + [(key, 0)]
        waiting = [change for change in waiting if change > key]
    merged = with_others(pieces(arrivals, size, side=0), pieces(sorted(changes), other, side=1))
    assert joined(merged).select(ORDER, "side").rows() == expected + [(change, 1) for change in waiting]


@examples
@given(keys, st.integers(1, 6), st.integers(0, 3))
def test_a_report_comes_when_due_and_never_before_its_transaction(read, arrivals, size, delay):
    waiting, expected = [], []
    for row, key in enumerate(arrivals):
        expected += [(fraud, 1) for due, fraud in waiting if due <= key] + [(row, 0)]
        waiting = sorted(
            [entry for entry in waiting if entry[0] > key] + [(key + max(delay, 1), row)] * (row % 2)
        )
    times = pl.Series(arrivals, dtype=float)
    frames = pieces(
        arrivals, size, _time=times, _at=times, _stream=0.0, _label=[row % 2 for row in range(len(times))]
    )
    merged = with_reports(frames, read.spec(events=f'label_delay = "{delay}us"'), Rejects())
    assert joined(merged).select("row", "_stream").rows() == expected + [(fraud, 1) for _, fraud in waiting]


def test_arrival_time_decides_the_order_where_the_spec_names_it(read):
    events = read("at,account,amount,got\n10,a,1,31\n20,b,1,30\n5,c,1,31\n", events='received = "got"')
    assert events["account"].to_list() == ["b", "a", "c"]


def test_a_late_transaction_is_ordered_before_its_own_report(read):
    text = "at,account,amount,fraud,got\n10,a,1,1,500\n400,b,1,0,400\n"
    events = read(text, REPORTS, events='received = "got"\nlabel_delay = "5s"')
    assert events.select("account", "_stream", "_at").rows() == [
        ("b", 0, 400e6),
        ("a", 0, 10e6),
        ("a", 1, 15e6),
    ]


def test_label_time_wins_over_the_delay_and_a_fraud_with_neither_is_pointed_out(read):
    text = "at,account,amount,fraud,known\n10,a,1,1,12\n11,b,1,1,\n12,c,1,0,13\n"
    events = read(text, REPORTS, events='label_time = "known"\nlabel_delay = "1m"')
    assert events.filter(_stream=1).select("account", "_at").rows() == [("a", 12e6), ("b", 71e6)]
    assert read(text, REPORTS, events='label_time = "known"')["_stream"].to_list() == [0, 0, 1, 0]
    assert any("label_delay" in line for line in read.rejects.summary())


def test_on_equal_times_reference_rows_come_first_then_reports(read):
    tiers = read.file("account,since,tier\na,20,gold\na,5,basic\n", "tiers.csv")
    text = "at,account,amount,fraud\n10,a,1,1\n20,a,1,0\n"
    events = read(text, f"{REPORTS}\n{TIERS}", {"tiers": tiers}, events='label_delay = "10s"')
    assert events["_stream"].to_list() == [2, 0, 2, 1, 0]
    with pytest.raises(InputError, match="did you mean 'tiers'"):
        read(text, TIERS, {"tier": tiers})
