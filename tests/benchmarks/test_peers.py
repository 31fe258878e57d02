"""The comparisons mean something only if the peers do Hitherto's work and a wrong answer is caught."""

import sys

import polars as pl
import pytest

import hitherto
from benchmarks.harness import BenchmarkFailed, run
from benchmarks.peers import batch
from benchmarks.peers.features import STREAMS
from benchmarks.workloads import WORKLOADS, check_answers


def events(stream):
    """Few keys, and for windows many ties and events on a window's very edge."""
    frame = WORKLOADS[stream].generate(2000, 3)
    if stream == "accounts":
        return frame.with_columns(pl.col("nameOrig", "nameDest").str.head(3))
    six_hours = pl.int_range(pl.len()) // 10 * 21_600
    return frame.with_columns(pl.col("CUSTOMER_ID", "TERMINAL_ID") % 30, TX_DATETIME=six_hours)


@pytest.mark.parametrize("stream", WORKLOADS)
@pytest.mark.parametrize("library", ["pandas", "polars", "duckdb"])
def test_frame_peers_write_what_replay_does(library, stream, tmp_path):
    pytest.importorskip(library)
    frame = events(stream).with_columns(pl.from_epoch(pl.col("^TX_DATETIME$")))
    source, result = str(tmp_path / "in.parquet"), str(tmp_path / "out.parquet")
    frame.write_parquet(source)
    batch.main(library, stream, source, result)
    check_answers(library, pl.read_parquet(result), hitherto.replay(frame, WORKLOADS[stream].spec), 1e-6)


@pytest.mark.parametrize("stream", WORKLOADS)
def test_per_event_features_are_those_of_replay(stream):
    steps, spec, state, rows = STREAMS[stream], WORKLOADS[stream].spec, {}, []
    for event in events(stream).to_dicts():
        rows.append(steps.row(event))
        for key, step in [(steps.first_key, steps.first), (steps.second_key, steps.second)]:
            state[key, event[key]] = step(event, rows[-1], state.get((key, event[key])))
    expected = hitherto.replay(events(stream), spec).select(spec.features)
    check_answers("the peer", pl.DataFrame(rows, infer_schema_length=None), expected, 1e-9)


@pytest.mark.parametrize("found", [{"a": [1.0, 2.001]}, {"a": [1.0, None]}, {"a": [1.0]}, {"b": [1.0, 2.0]}])
def test_a_wrong_answer_fails(found):
    with pytest.raises(BenchmarkFailed, match="the peer gave"):
        check_answers("the peer", pl.DataFrame(found), pl.DataFrame({"a": [1.0, 2.0]}), 1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_child_is_measured_alone_and_must_succeed():
    usage = run([sys.executable, "-c", "import time; held = b'x' * 50_000_000; time.sleep(0.5)"])
    assert 47 < usage.peak_mb < 90
    assert usage.cpu < 0.5 < usage.wall
    with pytest.raises(BenchmarkFailed, match="exited with 3"):
        run([sys.executable, "-c", "raise SystemExit(3)"])
