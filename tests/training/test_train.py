import json

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import LinearSVC
from typer.testing import CliRunner

from hitherto.cli import application
from hitherto.training.replay import replay
from hitherto.training.simulate import simulate
from hitherto.training.train import train
from stream_app.batch.columns import concat
from stream_app.errors import CheckFailed, InputError
from stream_app.model import Model
from stream_app.spec import parse_spec

SPEC = """
[events]
time = { field = "step", unit = "1h" }
label = "isFraud"
label_delay = "1d"
[fields]
type = "category"
amount = "number"
nameOrig = "id"
nameDest = "id"
isFlaggedFraud = "bool"
[history]
recent = { by = "nameOrig", agg = "count", window = "2h" }
usual = { by = "nameOrig", agg = "mean", of = "amount" }
reports = { by = "nameDest", agg = "count", stream = "frauds" }
[derived]
ratio = "amount / usual"
[model]
inputs = ["type", "amount", "nameDest", "recent", "ratio", "reports", "isFlaggedFraud"]
"""
QUICK = SPEC + "params = { max_iter = 8, learning_rate = 0.6 }\n"


@pytest.fixture(scope="module")
def frame():
    return simulate(20_000, seed=5)


@pytest.fixture(scope="module")
def trained(frame, tmp_path_factory):
    return train(frame, parse_spec(QUICK), tmp_path_factory.mktemp("model"))


def step(text):
    return int(text.removeprefix("step "))


def test_the_test_figures_are_those_of_the_saved_model(frame, trained):
    model, test = Model.load(trained.path), trained.metrics["test"]
    rows = concat(replay(frame, model.spec))
    held = rows["step"] >= step(test["first"])
    flagged = model.predict(rows)[held] >= model.thresholds.review
    frauds, money = rows["_label"][held] == 1, rows["amount"][held]
    review = test["decisions"]["review"]
    assert (test["rows"], test["frauds"]) == (held.sum(), frauds.sum())
    assert review["precision"] == pytest.approx(frauds[flagged].mean())
    assert review["recall"] == pytest.approx(flagged[frauds].mean())
    assert review["money_caught"] == pytest.approx(money[flagged & frauds].sum())
    assert test["pr_auc"] > 20 * test["fraud_rate"]
    assert json.loads((trained.path / "metrics.json").read_text())["test"] == test


def test_the_label_delay_separates_past_from_future(trained):
    pairs = [(fold["fitted"], fold["validated"]) for fold in trained.metrics["time_folds"]["folds"]]
    assert len(pairs) == 3
    for past, future in [*pairs, (trained.metrics["fitted"], trained.metrics["test"])]:
        assert step(future["first"]) - step(past["last"]) > 24


@pytest.mark.parametrize("settings", [QUICK, SPEC + 'classifier = "logistic"\nselect = 5\nsearch = 1'])
def test_changing_the_test_rows_changes_nothing_that_is_fitted(frame, settings, tmp_path):
    first = train(frame, parse_spec(settings), tmp_path / "first")
    held = pl.col("step") >= step(first.metrics["test"]["first"])
    changed = frame.with_columns(
        isFraud=pl.when(held).then(1 - pl.col("isFraud")).otherwise("isFraud"),
        amount=pl.when(held).then(pl.col("amount") * 1000).otherwise("amount"),
        type=pl.when(held).then(pl.lit("NEW")).otherwise("type"),
        nameDest=pl.when(held).then("nameOrig").otherwise("nameDest"),
    )
    second = train(changed, parse_spec(settings), tmp_path / "second")
    assert (first.path / "pipeline.joblib").read_bytes() == (second.path / "pipeline.joblib").read_bytes()
    assert first.model.thresholds == second.model.thresholds
    assert first.metrics["validation"] == second.metrics["validation"]
    assert first.metrics["test"]["pr_auc"] != second.metrics["test"]["pr_auc"]


def test_the_seed_decides_the_model(frame, trained, tmp_path):
    assert train(frame, parse_spec(QUICK), tmp_path).model.checksum == trained.model.checksum
    other = train(frame, parse_spec(QUICK + "seed = 1"), tmp_path)
    assert other.metrics["test"]["pr_auc"] != trained.metrics["test"]["pr_auc"]


def test_a_period_and_unknown_labels_limit_the_fit_but_not_history(frame, tmp_path):
    blanked = frame.with_columns(isFraud=pl.when(pl.col("step") % 5 > 0).then("isFraud"))
    result = train(blanked, parse_spec(QUICK), tmp_path, since="1970-01-05", until=601, holdout=0)
    chosen = blanked.filter(pl.col("step").is_between(96, 600))
    assert result.metrics["test"] is None
    assert result.metrics["fitted"]["rows"] == chosen["isFraud"].count()
    assert result.metrics["unlabelled_rows"] == chosen["isFraud"].null_count()


def test_a_search_keeps_the_best_candidate(frame, tmp_path):
    settings = SPEC + "params = { max_iter = 1 }\nsearch = 5\nsearch_space = { max_iter = [2, 30] }"
    result = train(frame, parse_spec(settings), tmp_path)
    assert len(result.metrics["search"]) == 3
    assert result.model.pipeline[-1].max_iter == 30


def test_a_users_own_estimator_is_fitted_as_a_copy(frame, tmp_path):
    forest = RandomForestClassifier(5, max_depth=5)
    result = train(frame, parse_spec(SPEC), tmp_path, estimator=forest)
    assert isinstance(Model.load(tmp_path).pipeline[-1], RandomForestClassifier)
    assert result.metrics["test"]["roc_auc"] > 0.7
    assert not hasattr(forest, "estimators_")


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"isFraud": 0}, {}, "hold 0 frauds"),
        ({"isFraud": 1}, {}, "0 genuine"),
        ({"isFraud": pl.int_range(pl.len()) < 4}, {}, "hold 4 frauds"),
        ({"isFraud": pl.col("step") > 700}, {}, "before the test period"),
        ({"step": 1}, {}, "same time"),
        ({"step": 1}, {"holdout": 0}, "cannot be split"),
        ({}, {"since": "2030-01-01"}, "no labelled transaction"),
        ({}, {"since": "last week"}, "--from: expected a date"),
        ({}, {"since": 9, "until": 9}, "earlier than --until"),
        ({}, {"holdout": 1}, "--holdout"),
        ({}, {"holdout": np.nan}, "--holdout"),
        ({}, {"estimator": LinearSVC()}, "predict_proba"),
    ],
)
def test_what_cannot_be_trained_gets_a_clear_message(frame, tmp_path, change, options, message):
    with pytest.raises(InputError, match=message):
        train(frame.with_columns(**change), parse_spec(QUICK), tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


def test_a_leak_heads_the_output_and_fails_the_command_until_accepted(frame, tmp_path):
    frame.with_columns(isFlaggedFraud="isFraud").write_parquet(tmp_path / "data.parquet")
    spec, out = tmp_path / "spec.toml", tmp_path / "model"
    command = ["train", str(tmp_path / "data.parquet"), "--spec", str(spec), "-o", str(out)]
    spec.write_text(QUICK)
    result = CliRunner().invoke(application(), command)
    assert isinstance(result.exception, CheckFailed)
    assert result.stdout.startswith("leak: isFlaggedFraud: restates the label")
    assert Model.load(out).metrics["findings"][0] == result.stdout.splitlines()[0]
    spec.write_text(QUICK + '[audit]\naccept = ["isFlaggedFraud"]')
    assert CliRunner().invoke(application(), command).exit_code == 0


def test_the_report_starts_with_findings_and_keeps_users_text_as_text(frame, tmp_path):
    script = "<script>alert(1)</script>"
    marked = frame.with_columns(type=pl.when(isFraud=1).then(pl.lit(script)).otherwise("type"))
    train(marked, parse_spec(QUICK + f'[lineage.amount]\nwritten_by = "{script}"'), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page.count("&lt;script&gt;") >= 2
    assert not any(outside in page for outside in ("<script", "src=", "href=", "url("))
    headings = [
        "Findings",
        "Precision and",
        "Calibration",
        "Score dist",
        "Thresholds",
        "Importance",
        "Folds",
        "Lineage",
    ]
    places = [page.index(f"<h2>{heading}") for heading in headings]
    assert places == sorted(places)
