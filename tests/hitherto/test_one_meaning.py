"""Where training and serving could differ, and do not."""

import json
import subprocess
import sys
import warnings
from datetime import datetime, timedelta

import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import hitherto
from hitherto.training.report.revision import revise
from stream_app.errors import SpecError
from stream_app.messages import Decoder
from stream_app.spec import FRAUDS, parse_spec, require_servable
from tests import shop

SPEC = """# The user's own words.
[events]
time = "at"
label = "fraud"
label_delay = "1h"

[fields]
card = "id"
device_type = "category?"
amount = "number"
declined = "bool?"

[history]
payments = { by = "card", agg = "count" }
frauds = { stream = "frauds", by = "card", agg = "count" }

[model]
inputs = ["amount", "device_type", "payments"]
"""
LATER = (
    SPEC.replace('"payments"]', '"payments", "declines"]')
    + """
[history.declines]
by = "card"
agg = "count"
window = "1d"
lag = "1m"
where = "declined"

[lineage]
declined = { known = "after", delay = "1m" }
"""
)
PAST = pl.DataFrame(
    {
        "at": f"{datetime(2024, 1, 1) + timedelta(hours=2 * row):%d/%m/%Y %H:%M}",
        "card": f"{row % 9}.0",
        "DeviceType": ["phone", "N/A", "tv"][row % 3],
        "amount": f"{row % 50},5",
        "declined": row % 7 == 0,
        "fraud": int(row % 4 == 0),
    }
    for row in range(400)
)
EVENT = {"at": "02/03/2024 10:00", "card": "7.0", "DeviceType": "phone", "amount": "1.234"}


def train(folder, spec=SPEC, data=None, **options):
    folder.mkdir(exist_ok=True)
    PAST.write_csv(folder / "past.csv", separator=";")
    with warnings.catch_warnings(action="ignore"):
        data = data or folder / "past.csv"
        return hitherto.train(data, spec, folder / "model", estimator=LogisticRegression(), **options)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained")).model


def test_the_model_keeps_what_training_resolved_and_its_history_is_defined_as_before(model):
    resolved = hitherto.load(model.path).spec.resolved_for("transactions")
    assert resolved.columns == {"device_type": "DeviceType"}
    assert (resolved.formats, resolved.decimals) == ({"at": "%d/%m/%Y %H:%M"}, {"amount": ","})
    assert model.spec.text.startswith(SPEC)
    assert model.spec.history_definitions == parse_spec(SPEC).history_definitions


def test_a_record_reads_live_as_it_does_in_a_file(model, tmp_path):
    events = [EVENT, EVENT | {"at": "2024-03-02T11:00Z", "card": 7, "DeviceType": "N/A", "amount": "12.50"}]
    with hitherto.Stream(model) as stream:
        live = [result["features"] for result in stream.score_many(events)]
    assert [(f["device_type"], f["amount"], f["payments"]) for f in live] == [
        ("phone", 1234, 0),
        (None, 12.5, 1),
    ]
    pl.DataFrame([EVENT | {"declined": False, "fraud": 0}]).write_csv(tmp_path / "one.csv")
    (row,) = hitherto.score(tmp_path / "one.csv", model).to_dicts()
    assert (row["at"].month, row["card"], row["device_type"], row["amount"]) == (3, "7", "phone", 1234)


def test_a_file_with_decimal_dots_is_not_read_by_the_models_comma(model):
    def amounts(*cells):
        rows = [EVENT | {"declined": False, "fraud": 0, "amount": cell} for cell in cells]
        return hitherto.score(pl.DataFrame(rows), model)["amount"].to_list()

    assert amounts("12.50", "3.1") == [12.5, 3.1]
    with pytest.raises(hitherto.InputError, match=r"line 2: amount '3\.125' has a thousands separator"):
        amounts("12.50", "3.125")


def test_revise_keeps_what_training_resolved(model, tmp_path):
    for name, text in ("own", SPEC), ("copied", model.spec.text):
        revised, _ = revise(model.path, parse_spec(f"{text}[decisions]\nreview = 0.2\n"), tmp_path / name)
        assert (revised.spec.resolved, revised.spec.decisions.review) == (model.spec.resolved, 0.2)
    with pytest.raises(hitherto.InputError, match=r"\[resolved\] differs"):
        revise(model.path, parse_spec(model.spec.text.replace("%d/%m", "%m/%d")), tmp_path / "edited")


def test_files_that_disagree_resolve_nothing_and_the_report_says_so(tmp_path):
    month_first = pl.col("at").str.replace(r"(\d\d)/(\d\d)", "$2/$1")
    training = train(tmp_path, data=[PAST[:200], PAST[200:].with_columns(month_first)])
    assert training.model.spec.resolved_for("transactions").formats == {}
    assert any("write at in several ways" in note for note in training.metrics["notes"])


def test_a_field_that_is_known_afterwards_trains_but_does_not_go_live(tmp_path):
    training = train(tmp_path, LATER)
    assert "cannot go live" in training.metrics["notes"][0]
    with pytest.raises(SpecError, match=r"'declines' reads 'declined'.*\[followups\.NAME\]"):
        hitherto.Stream(training.model)


def test_the_way_that_the_refusal_names_delivers_the_fact(tmp_path):
    spec = SPEC.replace('declined = "bool?"\n', "").replace('"payments"]', '"payments", "declines"]')
    spec += '[followups.issuer]\ndelay = "2s"\nfields = { declined = "bool" }\n'
    spec += '[history.declines]\nstream = "issuer"\nby = "card"\nagg = "sum"\nof = "declined"\n'
    with hitherto.Stream(
        train(
            tmp_path, spec.replace("[events]", '[events]\nid = "id"'), data=[PAST.with_row_index("id")]
        ).model
    ) as stream:
        stream.score(EVENT | {"id": "first", "at": "2024-01-02T10:00Z"})
        stream.record("issuer", {"id": "first", "declined": True})
        assert stream.score(EVENT | {"id": "next"})["features"]["declines"] == 1


def test_only_what_decides_is_refused():
    unused = LATER.replace(', "declines"]', "]")
    require_servable(parse_spec(unused))
    require_servable(parse_spec(LATER.replace('lag = "1m"', 'lag = "1m"\nstream = "frauds"')))
    with pytest.raises(SpecError, match="cannot go live"):
        require_servable(parse_spec(f'{unused}[decisions.block]\nagain = "declines > 2"'))


@pytest.mark.parametrize("label", [0, False, "genuine", "No", "0.0", "perhaps"])
def test_a_report_that_does_not_say_fraud_is_never_counted(model, label):
    with hitherto.Stream(model) as stream:
        with pytest.raises(hitherto.InputError, match=r"^fraud: expected a"):
            stream.report_fraud(EVENT | {"Fraud": label})
        assert stream.score(EVENT | {"at": "03/03/2024 10:00"})["features"]["frauds"] == 0
        stream.report_fraud(EVENT | {"at": "03/03/2024 10:00", "fraud": "yes"})
        stream.report_fraud(EVENT | {"at": "03/03/2024 10:01"})
        assert stream.score(EVENT | {"at": "04/03/2024 10:00"})["features"]["frauds"] == 2


def test_reports_can_be_read_without_knowing_when_they_came():
    spec = parse_spec(SPEC.replace('label_delay = "1h"\n', "").replace('stream = "frauds", ', ""))
    reports = [{"at": 0, "card": 1, "amount": 1, "fraud": label} for label in (0, 1)]
    assert Decoder(spec, FRAUDS).from_dicts(reports).rows.tolist() == []
    assert Decoder(spec, FRAUDS, timed=False).from_dicts(reports).rows.tolist() == [1]


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("junk", [b'\0\0\0\0\7{"id": 1}', b"\xff\xfe\1", b"[", b"x" * (3 << 20)], ids=len)
def test_a_line_that_is_no_record_costs_standard_input_one_reject(junk, place, tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    lines = [json.dumps(shop.payment(n, card=1)).encode() for n in range(2)]
    lines.insert(place, junk)
    command = [sys.executable, "-m", "hitherto", "replay", "-", "--spec", tmp_path / "spec.toml", "-o", "-"]
    ran = subprocess.run(command, input=b"\n".join(lines), capture_output=True)
    assert ran.returncode == 0, ran.stderr
    assert [json.loads(line)["payments"] for line in ran.stdout.splitlines()] == [0, 1]
    assert [json.loads(line)["line"] for line in ran.stderr.splitlines() if line[:1] == b"{"] == [place + 1]


def test_training_notes_how_often_a_field_that_only_history_reads_was_there(tmp_path):
    assert train(tmp_path, LATER).model.profile.fields == {"declined": 1.0}


def test_a_string_in_sql_matches_the_category_that_was_written_the_same_way():
    spec = """
    events = { time = "at" }
    fields = { version = "category", note = "text" }
    [derived]
    equal = "version = '2.0'"
    listed = "version not in ('2.00', '3.1')"
    free = "trim(note) = '2.0'"
    """
    versions = ["2.0", "2", "3.1", "3.10"]
    rows = hitherto.replay(pl.DataFrame({"at": [1.7e9] * 4, "version": versions, "note": versions}), spec)
    assert rows["equal"].to_list() == [True, True, False, False]
    assert rows["listed"].to_list() == [False, False, False, True]
    assert rows["free"].to_list() == [True, False, False, False]
