import re

import polars as pl
import pytest
from typer.testing import CliRunner

import hitherto
from hitherto.cli import application
from stream_app.errors import InputError


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_demo_reports_what_score_gives_on_its_files(tmp_path):
    ran = CliRunner().invoke(
        application(), ["demo", "--rows", "30000", "--folder", str(tmp_path)], catch_exceptions=False
    )
    unseen = pl.read_csv(tmp_path / "unseen.csv").height
    streams = {
        n: [tmp_path / f"{n}.parquet", tmp_path / f"unseen-{n}.csv"] for n in ("logins", "answers", "frauds")
    }
    payments = pl.read_csv(tmp_path / "unseen.csv")
    scores = hitherto.score(
        [tmp_path / "history.parquet", payments.drop("isFraud")], tmp_path / "model", streams=streams
    )
    scores = scores.tail(unseen).with_columns(payments["isFraud"])
    alerts = scores.filter(pl.col("decision") != "approve")
    caught = alerts["isFraud"].sum()
    precision, recall = caught / alerts.height, caught / scores["isFraud"].sum()
    assert re.search(rf"or reviewed +{alerts.height} +{caught} +{precision:.1%} +{recall:.1%}", ran.output)
    assert f"{scores['score'].max():.3f}" in ran.output
    assert min(precision, recall) > 0.3


def test_the_demo_leaves_a_used_folder_alone(tmp_path):
    (tmp_path / "unseen.csv").write_text("mine")
    assert isinstance(
        CliRunner().invoke(application(), ["demo", "--folder", str(tmp_path)]).exception, InputError
    )
    assert (tmp_path / "unseen.csv").read_text() == "mine"
