"""Every report is of its own model, also after `revise`."""

import json
import shutil
from hashlib import sha256

import pytest
from typer.testing import CliRunner

from hitherto.cli import application
from hitherto.training.report.files import NO_ALERTS
from hitherto.training.report.revision import UNMEASURED, revise
from hitherto.training.simulate import simulate
from hitherto.training.train import train
from stream_app.errors import InputError
from stream_app.model import Model
from stream_app.spec import parse_spec
from tests.training.test_train import QUICK

FIXED = QUICK + "[decisions]\nreview = 0.0425\ndecline = 0.9\n"


def hitherto(*words):
    result = CliRunner().invoke(application(words[0]), list(map(str, words)))
    assert result.exit_code == 0, result.exception
    return result.stdout


def report_of(path):
    return json.loads((path / "metrics.json").read_text()), (path / "report.html").read_text()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private-folder")
    simulate(20_000, seed=5).write_parquet(data := folder / "<b>march.parquet")
    (folder / "first.toml").write_text(QUICK)
    hitherto("train", data, "--spec", folder / "first.toml", "-o", folder / "model")
    return folder / "model"


@pytest.fixture
def source(original, tmp_path):
    return shutil.copytree(original, tmp_path / "source")


@pytest.fixture
def without_scores(source):
    """As the first release wrote it."""
    (source / "evaluation.npz").unlink()
    metrics, _ = report_of(source)
    for key in "model", "revised_from", "spec", "data":
        del metrics[key]
    del metrics["test"]["days"], metrics["validation"]["days"]
    (source / "metrics.json").write_text(json.dumps(metrics))
    return source


def test_a_report_names_its_model_spec_and_data(original):
    metrics, page = report_of(original)
    model, digest, data = Model.load(original), sha256(QUICK.encode()).hexdigest(), metrics["data"]
    assert (metrics["model"], metrics["spec"]) == (model.id, {"name": "first.toml", "sha256": digest})
    assert (data["files"], data["rows"]) == (["<b>march.parquet"], 20_000)
    assert (data["first"], data["last"]) == (metrics["fitted"]["first"], metrics["test"]["last"])
    period = f"{data['first']} to {data['last']}"
    for name in model.id, "first.toml", digest[:12], "&lt;b&gt;march.parquet", "20,000 rows", period:
        assert name in page
    assert "private-folder" not in page + json.dumps(metrics)


def test_a_revised_model_has_the_figures_that_training_would_give_it(original, tmp_path):
    (tmp_path / "strict.toml").write_text(FIXED)
    printed = hitherto("revise", original, "--spec", tmp_path / "strict.toml", "-o", tmp_path / "revised")
    trained = train(original.parent / "<b>march.parquet", parse_spec(FIXED), tmp_path / "trained")
    revised, (metrics, page) = Model.load(tmp_path / "revised"), report_of(tmp_path / "revised")

    assert revised.metrics == trained.model.metrics != Model.load(original).metrics
    assert metrics["spec"]["name"] == "strict.toml"
    assert (metrics["model"], metrics["revised_from"]) == (revised.id, Model.load(original).id)
    for key in "test", "validation", "data", "notes":
        assert metrics[key] == trained.metrics[key]
    assert revised.id in page and "0.0425 review" in page and "0.9 decline" in page
    assert "review from 0.0425: " in printed and "not measured" not in printed

    # Going back gives the original again.
    restored, again = revise(revised.path, parse_spec(QUICK), tmp_path / "restored")
    assert (restored.id, restored.metrics) == (Model.load(original).id, Model.load(original).metrics)
    assert again["test"] == report_of(original)[0]["test"]


def test_alerts_start_at_the_decline_threshold_when_that_is_the_lower(original, tmp_path):
    model, metrics = revise(original, parse_spec(QUICK + "[decisions]\ndecline = 0.0"), tmp_path / "all")
    assert metrics["test"]["decisions"]["review"]["recall"] < 1
    assert (model.metrics["alert_rate"], model.metrics["recall"]) == (1, 1)


def test_without_scores_a_figure_is_a_listed_one_or_absent(without_scores, tmp_path):
    before, _ = report_of(without_scores)
    (tmp_path / "strict.toml").write_text(FIXED)
    printed = hitherto("revise", without_scores, "--spec", tmp_path / "strict.toml", "-o", tmp_path / "new")
    model, (metrics, page) = Model.load(tmp_path / "new"), report_of(tmp_path / "new")
    review, decline = metrics["test"]["decisions"].values()
    assert decline == before["test"]["thresholds"][-1]
    assert {name: value for name, value in review.items() if value is not None} == {"threshold": 0.0425}
    assert [model.metrics[name] for name in ("precision", "recall", "alert_rate")] == [None] * 3
    assert model.metrics["pr_auc"] == before["test"]["pr_auc"]
    assert "review from 0.0425: not measured" in printed
    for text in model.id, "0.0425 review", UNMEASURED, "data files were not recorded":
        assert text in page


def test_without_scores_unchanged_thresholds_keep_their_figures(without_scores, tmp_path):
    spec = parse_spec(QUICK + '[decisions.block]\nbig = "amount > 1e9"')
    model, metrics = revise(without_scores, spec, tmp_path / "ruled")
    assert model.metrics == Model.load(without_scores).metrics
    assert UNMEASURED not in metrics["notes"]


def test_the_note_that_nothing_alerts_follows_the_thresholds(original, tmp_path):
    unmet = QUICK + "[decisions]\nreview_rate = 1e-9\ndecline_precision = 1.0\n"
    data = original.parent / "<b>march.parquet"
    silent = train(data, parse_spec(unmet.replace("max_iter = 8", "max_iter = 1, max_depth = 1")), tmp_path)
    assert NO_ALERTS in silent.metrics["notes"]
    _, metrics = revise(tmp_path, parse_spec(silent.model.spec.text + "review = 0.1"), tmp_path)
    assert NO_ALERTS not in metrics["notes"]


@pytest.mark.parametrize("name", ["metrics.json", "evaluation.npz"])
def test_a_damaged_evaluation_is_refused_and_the_remedy_works(source, name, tmp_path):
    (source / name).write_bytes((source / name).read_bytes()[:500])
    (source / "approval.txt").write_text("a user's own file")
    with pytest.raises(InputError, match="is damaged; copy them again, or delete both"):
        revise(source, parse_spec(FIXED), tmp_path / "new")
    for damaged in "metrics.json", "evaluation.npz":
        (source / damaged).unlink()
    model, metrics = revise(source, parse_spec(FIXED), tmp_path / "new")
    assert (metrics, model.metrics["precision"], model.thresholds) == (None, None, (0.0425, 0.9))
    assert (model.path / "approval.txt").exists() and not (model.path / "report.html").exists()
