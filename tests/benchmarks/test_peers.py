"""The comparisons mean something only if the peers do Hitherto's work and a wrong answer is caught."""

import shutil
import sys
from pathlib import Path

import polars as pl
import pytest

import hitherto
from benchmarks import drafted
from benchmarks.contenders import JAVA
from benchmarks.harness import BenchmarkFailed, Failures, run
from benchmarks.peers import batch
from benchmarks.peers.features import STREAMS
from benchmarks.turns import in_turns, medians
from benchmarks.workloads import WORKLOADS, check_answers
from stream_app.kafka.local_broker import jars

pytestmark = pytest.mark.filterwarnings("ignore:left out 40 repeated rows")


def events(stream):
    """Few keys, and for windows many ties and events on a window's very edge. Some ids repeat."""
    frame = WORKLOADS[stream].generate(2000, 3)
    if stream == "accounts":
        return frame.with_columns(pl.col("nameOrig", "nameDest").str.head(3))
    six_hours = pl.int_range(pl.len()) // 10 * 21_600
    if stream == "drafted":
        return payments(frame, six_hours)
    return frame.with_columns(pl.col("CUSTOMER_ID", "TERMINAL_ID") % 30, TX_DATETIME=six_hours)


def payments(frame, seconds):
    row = pl.int_range(pl.len())
    return frame.with_columns(
        pl.col("card_id", "device_id").rank("dense").mod(60).cast(pl.String),
        payment_id=pl.col("payment_id").gather(pl.when(row % 50 == 49).then(row - 20).otherwise(row)),
        created_at=pl.from_epoch(seconds + 1_772_323_200).dt.strftime("%FT%T%.3fZ"),
        amount=pl.when(row % 7 > 0).then("amount").otherwise(0.0),
        is_fraud=(row % 25 == 3).cast(pl.Int8),
    )


@pytest.mark.parametrize("stream", WORKLOADS)
@pytest.mark.parametrize("library", ["pandas", "polars", "duckdb"])
def test_frame_peers_write_what_replay_does(library, stream, tmp_path):
    pytest.importorskip(library)
    frame = events(stream).with_columns(pl.from_epoch(pl.col("^TX_DATETIME$")))
    source, result = str(tmp_path / "in.parquet"), str(tmp_path / "out.parquet")
    frame.write_parquet(source)
    batch.main(library, stream, source, result)
    check_answers(library, pl.read_parquet(result), hitherto.replay(frame, WORKLOADS[stream].spec), 1e-6)


@pytest.mark.parametrize("stream", STREAMS)
def test_per_event_features_are_those_of_replay(stream):
    steps, spec, state, rows = STREAMS[stream], WORKLOADS[stream].spec, {}, []
    for event in events(stream).to_dicts():
        rows.append(steps.row(event))
        for key, step in [(steps.first_key, steps.first), (steps.second_key, steps.second)]:
            state[key, event[key]] = step(event, rows[-1], state.get((key, event[key])))
    expected = hitherto.replay(events(stream), spec).select(spec.features)
    check_answers("the peer", pl.DataFrame(rows, infer_schema_length=None), expected, 1e-9)


@pytest.fixture(scope="module")
def java_classes(tmp_path_factory):
    if not (shutil.which("javac") and shutil.which("mvn")):
        pytest.skip("needs a JDK and Maven")
    folder, jackson = tmp_path_factory.mktemp("java"), next(jars().glob("jackson-core-*.jar"))
    sources = [*JAVA.glob("common/*.java"), Path(__file__).with_name("OnHeap.java")]
    run(["javac", "-cp", jackson, "-d", folder, *sources])
    return f"{folder}:{jackson}"


@pytest.mark.parametrize("stream", WORKLOADS)
def test_java_features_are_those_of_replay(stream, java_classes, tmp_path):
    workload, source, result = WORKLOADS[stream], tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    frame = workload.as_genuine(events(stream))
    frame.write_ndjson(source)
    run(["java", "-cp", java_classes, "OnHeap", stream, source, result])
    expected = hitherto.replay(frame, workload.spec).select(workload.spec.features)
    found = pl.read_ndjson(result, schema={"features": pl.Struct(expected.schema)}).unnest("features")
    check_answers("the peer", found, expected, 1e-9)


def test_parts_of_the_drafted_stream_follow_each_other():
    stream = pl.concat(drafted.payments(3000, 2, range(start, start + 1000)) for start in (0, 1000, 2000))
    assert stream["created_at"].is_sorted()
    assert stream["created_at"].str.head(10).n_unique() == 60
    assert stream["payment_id"].n_unique() == 3000
    assert not stream["amount"][:1000].equals(stream["amount"][1000:2000])


def test_jobs_take_turns_and_one_that_fails_is_left_out():
    figures, failures = iter([[1, 30], [0, 0], [9, 10], None, [2, 20]]), Failures()
    runs = in_turns({"sound": figures.__next__, "failing": lambda: list(next(figures))}, 3, failures)
    assert {name: medians(each) for name, each in runs.items()} == {"sound": [2, 20]}
    assert failures.count == 1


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
