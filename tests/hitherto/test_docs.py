"""The examples of docs/python.md and docs/decisions.md, run as they are written."""

import json
import os
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import polars as pl
import pytest

import hitherto
from stream_app.model import revise_model
from stream_app.spec import parse_spec

DOCS = Path(__file__).resolve().parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("notebook"), {}
    with chdir(folder):
        exec("\n".join(blocks("python.md", "python")), names)
    return folder, names


def test_the_python_examples(notebook):
    _, names = notebook
    assert names["features"].height == names["scores"].height == 30_000
    assert names["training"].leaks == []
    assert names["scores"]["shadow_score"].null_count() == 0
    assert {"approve", "review"} <= {result["decision"] for result in names["results"]}


def test_the_decisions_examples(notebook):
    folder, names = notebook
    names["payments"].write_csv(folder / "payments.csv")
    (folder / "decisions.toml").write_text(blocks("decisions.md", "toml")[0])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["sh", "-ec", *blocks("decisions.md", "sh")]
    ran = subprocess.run(command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "burst" in ran.stderr

    scores = pl.read_csv(folder / "scores.csv")
    bursts = scores.filter(pl.col("orig_count_2h") >= 5)
    assert scores["score"].to_list() == names["scores"]["score"].to_list()
    assert scores["shadow_decision"].to_list() == names["scores"]["decision"].to_list()
    assert "approve" in bursts["shadow_decision"]
    assert all("burst" in json.loads(reasons)["rules"] for reasons in bursts["reasons"])
    assert "approve" not in bursts["decision"]
    assert json.loads(bursts["reasons"][0]).keys() == json.loads(*blocks("decisions.md", "json")).keys()
    assert (folder / "strict-model" / "report.html").exists()


def test_revise_takes_new_descriptions(notebook):
    folder, _ = notebook
    spec = parse_spec((folder / "model" / "spec.toml").read_text().replace('"sender"', '"payer"'))
    assert revise_model(folder / "model", spec, folder / "reworded").spec.descriptions["nameOrig"] == "payer"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"2h"', '"3h"'), r"\[history\] differs"),
        (lambda text: text + "[decisions]\nreview_rate = 0.5", "review_rate is used by"),
    ],
)
def test_revise_refuses_what_needs_training(notebook, change, message):
    folder, names = notebook
    with pytest.raises(hitherto.InputError, match=message):
        revise_model(folder / "model", hitherto.parse_spec(change(names["model"].spec.text)), folder / "no")
