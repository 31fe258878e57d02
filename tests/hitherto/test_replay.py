import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from hitherto.cli import application
from hitherto.training.files import blocks, order
from stream_app.errors import InputError

SPEC = """
[events]
id = "id"
time = "at"
label = "fraud"
label_delay = "10s"
{events}
[fields]
account = "id"
amount = "number"

[history.count]
by = "account"
agg = "count"

[history.frauds]
stream = "frauds"
by = "account"
agg = "count"
{more}
"""
HEADER = "id,at,account,amount,fraud"


def hitherto(*words):
    return CliRunner().invoke(application(), list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(lines, *options, events="", more="", output="out.parquet"):
        (tmp_path / "spec.toml").write_text(SPEC.format(events=events, more=more))
        (tmp_path / "in.csv").write_text("\n".join(lines))
        run.result = hitherto("replay", "in.csv", "--spec", "spec.toml", "-o", output, *options)
        return pl.read_ndjson(run.result.stdout_bytes) if output == "-" else pl.read_parquet(output)

    return run


def rejected(tmp_path):
    return [json.loads(line) for line in (tmp_path / "out.parquet.rejects.jsonl").read_text().splitlines()]


def test_the_training_set_has_fields_features_and_label_and_sees_frauds_once_known(replay):
    rows = replay([HEADER + ",other", "c,110,a,3,,x", "a,100,a,1,1,x", "b,109,a,2,0,x"])
    assert rows.columns == ["id", "at", "account", "amount", "count", "frauds", "late", "fraud"]
    assert rows.select("id", "count", "frauds", "fraud").rows() == [
        ("a", 0, 0, 1),
        ("b", 1, 0, 0),
        ("c", 2, 1, None),
    ]


def test_in_arrival_order_neither_of_two_swapped_events_sees_the_other(replay):
    lines = [HEADER + ",got", "a,2024-01-31T10:05,a,1,0,1", "b,2024-01-31T10:00,a,1,0,2"]
    assert replay(lines, events='received = "got"').select("id", "count").rows() == [("a", 0), ("b", 0)]


def test_repeats_are_listed_but_are_not_invalid(replay, tmp_path):
    rows = replay([HEADER, *["a,1,a,1,1"] * 30, "b,50,a,1,0"])
    assert rows.select("id", "count", "frauds").rows() == [("a", 0, 0), ("b", 1, 1)]
    assert [row["line"] for row in rejected(tmp_path)] == list(range(3, 32))
    assert rejected(tmp_path)[0] == {
        "file": "in.csv",
        "line": 3,
        "reason": "id: expected a new id, got a repeat of 'a'",
    }
    assert "29 repeated rows" in replay.result.stderr


@pytest.mark.parametrize("output", ["out.parquet", "-"])
def test_disorder_at_the_very_end_gives_what_the_sorted_file_gives(replay, tmp_path, monkeypatch, output):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
    monkeypatch.setattr(order, "CHUNK_ROWS", 16)
    monkeypatch.setattr(order, "MEMORY_BYTES", 4000)
    lines = [f"{number},{number},{number % 3},1,{number % 2}" for number in range(100)]
    expected = replay([HEADER, *lines], output=output)
    assert_frame_equal(replay([HEADER, "bad", *lines[1:], lines[0]], output=output), expected)
    assert "left out 1 invalid row" in replay.result.stderr
    assert output == "-" or len(rejected(tmp_path)) == 1


def test_too_many_invalid_rows_leave_their_list_and_no_output(replay, tmp_path):
    with pytest.raises(InputError, match="amount: expected a finite number"):
        replay([HEADER, *(f"{number},1,a,{'x' if number > 88 else 1},0" for number in range(100))])
    assert {file.name for file in tmp_path.iterdir()} == {"in.csv", "spec.toml", "out.parquet.rejects.jsonl"}
    assert len(rejected(tmp_path)) == 11


def test_an_account_suspended_later_is_still_active_for_its_earlier_order(replay, tmp_path):
    more = '[reference.accounts]\nby = "account"\ntime = "since"\nfields = { status = "category" }'
    (tmp_path / "accounts.csv").write_text(
        "account,since,status\na,2024-03-20,suspended\na,2024-01-01,active"
    )
    lines = [HEADER, "1,2024-03-10,a,1,0", "2,2024-03-20,a,1,0", "3,2024-03-21,b,1,0"]
    rows = replay(lines, "--reference", "accounts=accounts.csv", more=more)
    assert rows["status"].to_list() == ["active", "suspended", None]
    with pytest.raises(InputError, match="--reference accounts=FILE"):
        replay(lines, more=more)


def test_the_input_is_never_overwritten(replay):
    with pytest.raises(InputError, match="also an input"):
        replay([HEADER, "a,1,a,1,0"], output="in.csv")


@pytest.mark.parametrize(
    ("spec", "source", "reference"),
    [
        ("paysim", "paysim_input.csv", "paysim_features.parquet"),
        ("cards", "customer_history.parquet", "customer_history.parquet"),
    ],
)
def test_the_reference_features(shared, tmp_path, spec, source, reference):
    hitherto("replay", shared / "expected" / source, "--spec", spec, "-o", tmp_path / "out.parquet")
    expected = pl.read_parquet(shared / "expected" / reference)
    rows = pl.read_parquet(tmp_path / "out.parquet").select(expected.columns).cast(expected.schema)
    assert_frame_equal(rows, expected, rel_tol=1e-6, abs_tol=1e-9)


def test_a_terminal_gets_a_progress_bar_in_which_a_name_is_only_text(tmp_path):
    name = "[red]\x1b[5m.csv"
    (tmp_path / name).write_text(f"{HEADER}\na,2,a,1,0\nb,1,a,1,0")
    (tmp_path / "spec.toml").write_text(SPEC.format(events="", more=""))
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "hitherto", "replay", name, "--spec", "spec.toml", "-o", "out.csv"]
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as child:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how a terminal says that its other end has closed
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    assert child.returncode == 0
    assert b"Reading [red]?[5m.csv" in shown
    assert b"Replaying" in shown
