import json
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from hitherto.cli import application
from stream_app.errors import InputError
from stream_app.model import Model
from tests import shop

PAYMENTS = shop.payments(300)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    shop.fit_model(folder / "model")
    (folder / "spec.toml").write_text(shop.SPEC)
    shop.accounts().write_parquet(folder / "accounts.parquet")
    PAYMENTS.write_csv(folder / "in.csv")
    return folder


def run(folder, command, output):
    how = ["--model", folder / "model"] if command == "score" else ["--spec", folder / "spec.toml"]
    words = [
        command,
        folder / "in.csv",
        *how,
        "--reference",
        f"accounts={folder}/accounts.parquet",
        "-o",
        output,
    ]
    return CliRunner().invoke(
        application(), list(map(str, words)), catch_exceptions=False
    ).stderr, pl.read_parquet(output)


def test_scores_are_added_to_replays_columns_and_the_rules_are_summed_up(folder, tmp_path):
    _, features = run(folder, "replay", tmp_path / "features.parquet")
    said, scored = run(folder, "score", tmp_path / "scores.parquet")
    assert_frame_equal(scored.drop("score", "decision", "reasons"), features)
    assert scored["score"].to_list() == Model.load(folder / "model").predict(shop.rows_of(PAYMENTS)).tolist()
    assert "very_large" in said


def test_a_stream_is_answered_line_by_line_with_the_same_bits(folder, tmp_path):
    _, expected = run(folder, "score", tmp_path / "scores.parquet")
    command = [sys.executable, "-m", "hitherto", "score", "-", "--model", "model", "-o", "-"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    lines = PAYMENTS.write_ndjson().splitlines(keepends=True)
    with subprocess.Popen(
        [*command, "--reference", "accounts=accounts.parquet"], cwd=folder, text=True, **pipes
    ) as child:
        answers = []
        for line in lines[:3]:
            child.stdin.write(line)
            child.stdin.flush()
            answers.append(child.stdout.readline())
        rest, said = child.communicate("".join(["not json\n", lines[0], *lines[3:]]).rstrip(), timeout=120)
    assert child.returncode == 0
    rows = pl.DataFrame([json.loads(line) for line in answers + rest.splitlines()], infer_schema_length=None)
    assert_frame_equal(rows.drop("at"), expected.drop("at"), check_exact=True, check_dtypes=False)
    assert [json.loads(line)["line"] for line in said.splitlines() if line.startswith("{")] == [4, 5]


def test_a_row_on_which_the_model_fails_is_listed(folder, tmp_path, monkeypatch):
    predict = Model.predict

    def fragile(model, rows):
        if set(rows["id"].to_list()) & poison:
            raise ValueError("no")
        return predict(model, rows)

    monkeypatch.setattr(Model, "predict", fragile)
    poison = {"s0-4"}
    _, scored = run(folder, "score", tmp_path / "out.parquet")
    assert scored["id"].to_list() == [id for id in PAYMENTS["id"] if id not in poison]
    assert json.loads((tmp_path / "out.parquet.rejects.jsonl").read_text())["line"] == 6
    poison = set(PAYMENTS["id"][:11])
    with pytest.raises(InputError, match="11 of the 300"):
        run(folder, "score", tmp_path / "none.parquet")
    assert not (tmp_path / "none.parquet").exists()
