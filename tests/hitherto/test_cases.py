"""Small inputs that break fraud scorers, as one stream in arrival order, with the right result of each."""

import json
import os
import subprocess
import sys

import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from stream_app.engine import Engine
from stream_app.model import Thresholds, model_frame, save_model
from stream_app.spec import parse_spec
from tests.stream_app.engine.support import to_batch

SPEC = """
[events]
id = "id"
time = "at"
received = "arrived"

[fields]
account = "id"
device = "category?"
amount = "number"
balance = "number?"

[history]
count = { by = "account", agg = "count", window = "30d" }
total = { by = "account", agg = "sum", of = "amount", window = "30d" }
total_before = { by = "account", agg = "sum", of = "amount", window = "30d", ties = "exclude" }
mean = { by = "account", agg = "mean", of = "amount", window = "30d" }
std = { by = "account", agg = "std", of = "amount", window = "30d" }
since = { by = "account", agg = "since_last" }
device_before = { by = "account", agg = "last", of = "device" }

[derived]
log_amount = "log1p(amount)"
ratio = "amount / (balance + 1)"

[model]
inputs = ["device", "amount", "count", "log_amount", "ratio"]
"""
NOON, DAY = 1_772_366_400, 86400  # 2026-03-01 12:00 UTC
WINDOW = 30 * DAY

# Each case is an account, and for each of its events the fields and some of the expected features.
CASES = {
    "swapped": [({"at": NOON + 300}, {"count": 0}), ({"at": NOON}, {"count": 0, "late": False})],
    "tied": [({"amount": 100}, {"total": 0}), ({"amount": 200}, {"total": 100, "total_before": 0})],
    "tied devices": [
        ({"device": None}, {"count": 0}),
        ({"device": "x"}, {"count": 1, "device_before": None}),
        ({"device": "y"}, {"count": 2, "device_before": "x"}),
    ],
    "window edge": [
        ({}, {"count": 0}),
        ({"at": "2026-03-31T12:00:00Z"}, {"count": 1}),
        ({"at": "2026-03-31T12:00:00.001Z"}, {"count": 1}),
    ],
    "far behind": [
        ({"at": NOON + 40 * DAY}, {"late": False}),
        ({"at": NOON + DAY}, {"late": True}),
        ({"at": NOON + 41 * DAY}, {"count": 1, "late": False}),
    ],
    "year 2099": [({}, {}), ({"at": "2099-01-01"}, {}), ({"at": NOON + 1}, {"count": 1, "late": False})],
    "one instant": [
        ({"at": "2026-03-01T17:30:00+05:30"}, {"since": None}),
        *[({"at": at}, {"since": 0}) for at in ["2026-03-01T12:00Z", "2026-03-01 12:00", NOON, NOON * 1000]],
    ],
    "large value expires": [
        ({"amount": 954_000_000}, {}),
        *[({"at": NOON + DAY, "amount": amount}, {}) for amount in [0.62, 0, 1.14, 0]],
        ({"at": NOON + WINDOW + 1}, {"total": 0.62 + 1.14, "std": pytest.approx(0.5506, abs=5e-5)}),
    ],
    "all expire": [
        ({"amount": 0.1}, {}),
        ({"amount": 0.2}, {}),
        ({"at": NOON + WINDOW + 1}, {"total": 0, "mean": None}),
    ],
    "spelling of ids": [
        ({"account": "007"}, {"count": 0}),
        ({"account": "7"}, {"count": 0}),
        ({"account": 7}, {"count": 1}),
        ({"account": 9223372036854775805}, {"count": 0}),
        ({"account": 9223372036854775806}, {"count": 0}),
        ({"account": "9223372036854775805"}, {"count": 1}),
    ],
    "null device": [({"device": None}, {})],
    "absent device": [({}, {})],
    "unseen device": [({"device": "toaster"}, {})],
    "refund": [({"amount": -1, "balance": -1}, {"log_amount": None, "ratio": None})],
}


def _line(name, account, fields):
    return json.dumps({"id": name, "at": NOON, "arrived": NOON, "account": account, "amount": 5} | fields)


EXPECTED = {f"{case} {n}": wanted for case, steps in CASES.items() for n, (_, wanted) in enumerate(steps)}
EXPECTED |= {"twice": {"count": 0}, "after the bad ones": {"count": 1}}
_BAD = _line("bad", "spoiled", {"amount": "AMOUNT"})
REJECTED = [
    _line("twice", "spoiled", {}).encode(),
    *[_BAD.replace('"AMOUNT"', amount).encode() for amount in ['"abc"', "NaN", "1e999"]],
    _BAD.encode().replace(b"AMOUNT", b"\xff"),
    b"[1, 2]",
]
LINES = [
    *[
        _line(f"{case} {n}", case, step[0]).encode()
        for case, steps in CASES.items()
        for n, step in enumerate(steps)
    ],
    REJECTED[0],
    *REJECTED,
    _line("after the bad ones", "spoiled", {}).encode(),
]


def fit_model(path):
    spec = parse_spec(SPEC)
    events = [
        {"_at": n, "id": str(n), "account": str(n % 7), "device": "xy"[n % 2], "amount": n % 50, "balance": n}
        for n in range(200)
    ]
    rows, _ = Engine(spec).process(to_batch(spec, events))
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((encoder, ["device"]), remainder="passthrough")
    pipeline = make_pipeline(columns, HistGradientBoostingClassifier(max_iter=5))
    pipeline.fit(model_frame(spec, rows), [n % 2 == 0 and n % 50 > 20 for n in range(200)])
    save_model(path, spec, pipeline, Thresholds(None, None), rows)
    return path


def check(rows):
    """`rows` are flat dicts of id, score, late and the features."""
    assert [row["id"] for row in rows] == list(EXPECTED)
    by_id = {row["id"]: row for row in rows}
    assert {name: {key: by_id[name][key] for key in wanted} for name, wanted in EXPECTED.items()} == EXPECTED
    assert all(0 < row["score"] < 1 for row in rows)
    assert by_id["null device 0"]["score"] == by_id["absent device 0"]["score"]


def test_the_hard_cases_in_a_file(tmp_path):
    source, output = tmp_path / "events.jsonl", tmp_path / "scores.jsonl"
    source.write_bytes(b"\n".join(LINES))
    command = ["score", source, "--model", fit_model(tmp_path / "model"), "-o", output]
    subprocess.run(
        [sys.executable, "-m", "hitherto", *command], env=os.environ | {"TZ": "Asia/Tokyo"}, check=True
    )
    check([json.loads(line) for line in output.read_text().splitlines()])
    (rejects,) = tmp_path.glob("*.rejects.jsonl")
    assert len(rejects.read_text().splitlines()) == len(REJECTED)
