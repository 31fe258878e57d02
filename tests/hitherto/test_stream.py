import json
import subprocess
import sys

import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

import hitherto
from stream_app.model import Thresholds, model_frame, save_model
from tests.stream_app.model.helpers import Fussy, make_rows

SPEC = hitherto.parse_spec("""
[events]
id = "id"
time = "at"
label = "fraud"
label_delay = "1d"

[fields]
account = "id"
amount = "number"

[reference.accounts]
by = "account"
time = "since"
fields = { tier = "category" }

[history]
spent = { by = "account", agg = "sum", of = "amount" }
frauds = { by = "account", agg = "count", stream = "frauds" }

[model]
inputs = ["amount"]
""")
TIERS = {"accounts": pl.DataFrame({"account": ["a"], "since": ["2024-03-02T00:00:00Z"], "tier": ["gold"]})}


def event(day, amount, **changes):
    return {"id": f"t{day}", "at": f"2024-03-{day:02}T12:00:00Z", "account": "a", "amount": amount} | changes


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rows = make_rows(20)
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["amount"])), Fussy())
    pipeline.fit(model_frame(SPEC, rows))
    return save_model(tmp_path_factory.mktemp("model"), SPEC, pipeline, Thresholds(0.5, None), rows)


@pytest.fixture
def stream(model):
    with hitherto.Stream(model) as stream:
        yield stream


def test_each_event_has_one_outcome_in_its_place(stream):
    events = [event(1, 10), event(2, "abc"), event(1, 10), event(3, 13), "text", event(4, 1000)]
    outcomes = stream.score_many(events)
    causes = [outcome.get("cause") for outcome in outcomes]
    assert causes == [None, "bad_value", "duplicate", "model_error", "not_object", None]
    assert (outcomes[5]["id"], outcomes[5]["score"], outcomes[5]["decision"]) == ("t4", 0.5, "review")
    assert outcomes[5]["features"]["spent"] == 23
    assert stream.score_many([]) == []


def test_json_rejects_keep_their_payload(stream):
    bad, good = map(json.loads, stream.score_json([b"[1]", json.dumps(event(1, 10)).encode()]))
    assert (bad["payload"], good["id"]) == ("[1]", "t1")


def test_one_bad_event_raises_and_leaves_history_alone(stream):
    with pytest.raises(hitherto.InputError, match="amount: expected"):
        stream.score(event(1, "abc"))
    assert stream.score(event(1, 10))["features"]["spent"] == 0


def test_reports_and_reference_rows_count_from_their_time(stream):
    stream.score(event(1, 10))
    stream.report_fraud(event(1, 10, reported_at="2024-03-03T00:00:00Z"))
    stream.update_reference("accounts", TIERS["accounts"].to_dicts()[0])
    features = [stream.score(event(day, 10))["features"] for day in (2, 3)]
    assert [(each["frauds"], each["tier"]) for each in features] == [(0, "gold"), (1, "gold")]
    with pytest.raises(hitherto.InputError, match="did you mean 'accounts'"):
        stream.update_reference("acounts", {})


def test_backfill_gives_the_next_event_its_history(stream):
    assert stream.backfill(pd.DataFrame([event(2, 5, fraud=0), event(1, 10, fraud=1)]), TIERS) == 2
    assert stream.score(event(3, 1))["features"] == {"amount": 1, "tier": "gold", "spent": 15, "frauds": 1}


def test_a_state_folder_carries_history_to_the_next_stream(model, tmp_path):
    with hitherto.Stream(model, state_dir=tmp_path / "state") as stream:
        stream.score(event(1, 10))
        with pytest.raises(hitherto.InputError, match="cannot open"):
            hitherto.Stream(model, state_dir=tmp_path / "state")
    with hitherto.Stream(model, state_dir=tmp_path / "state") as stream:
        repeat, new = stream.score_many([event(1, 10), event(2, 5)])
    assert (repeat["cause"], new["features"]["spent"]) == ("duplicate", 10)


def test_a_closed_stream_refuses_events(stream):
    stream.close()
    with pytest.raises(hitherto.InputError, match="closed"):
        stream.score(event(1, 10))


def test_a_frame_comes_back_as_its_own_kind():
    events = [event(2, 5, fraud=0), event(1, 10, fraud=1)]
    from_pandas = hitherto.replay(pd.DataFrame(events), SPEC, references=TIERS)
    from_polars = hitherto.replay(pl.DataFrame(events), SPEC.text, references=TIERS)
    assert from_pandas["spent"].tolist() == from_polars["spent"].to_list() == [0, 10]
    assert from_pandas["at"][0] == pd.Timestamp("2024-03-01T12:00:00Z") == from_polars["at"][0]
    assert (type(from_pandas), type(from_polars)) == (pd.DataFrame, pl.DataFrame)


def test_a_row_that_the_model_fails_on_is_kept_and_reported(model):
    with pytest.warns(UserWarning, match="no score: 1; .* unlucky"):
        scores = hitherto.score(
            pl.DataFrame([event(1, 13, fraud=0), event(2, 1000, fraud=0)]), model, references=TIERS
        )
    assert scores["score"].to_list() == [None, 0.5]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, hitherto; sys.exit(bool({'numpy', 'polars', 'sklearn'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_public_name_exists():
    assert all(callable(getattr(hitherto, name)) for name in hitherto.__all__)
