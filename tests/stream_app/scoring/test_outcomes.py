"""A row that is a reject live is one in every other interface too."""

import json

import polars as pl
import pytest
from typer.testing import CliRunner

import hitherto
from hitherto.cli import application
from tests import shop

COPIES = "".join(f'copy_{number} = "note"\n' for number in range(5))
SPEC = shop.SPEC.replace("[fields]", '[fields]\nnote = "text?"').replace(
    "[model]", f"[derived]\n{COPIES}\n[model]"
)


def test_features_too_large_for_a_message_are_a_reject_in_streams_frames_and_files(tmp_path):
    model = shop.fit_model(tmp_path / "model", SPEC)
    events = [shop.payment(number, note="x" * size) for number, size in enumerate([5, 200_000, 100_000])]
    with hitherto.Stream(model) as stream:
        outcomes = stream.score_many(events)
    assert [outcome.get("cause") for outcome in outcomes] == [None, "too_large", None]
    scores = [outcome.get("score") for outcome in outcomes]

    with pytest.warns(UserWarning) as caught:
        frame = hitherto.score(pl.DataFrame(events), model, references={"accounts": shop.accounts()})
    assert frame["score"].to_list() == scores and frame["payments_1d"].to_list() == [0, 1, 2]
    assert any("rows with no score: 1" in str(warning.message) for warning in caught)

    pl.DataFrame(events).write_ndjson(source := tmp_path / "in.jsonl")
    shop.accounts().write_csv(accounts := tmp_path / "accounts.csv")
    words = [
        "score",
        source,
        "--model",
        model.path,
        "--reference",
        f"accounts={accounts}",
        "-o",
        tmp_path / "out.parquet",
    ]
    assert CliRunner().invoke(application(), list(map(str, words))).exit_code == 0
    assert pl.read_parquet(tmp_path / "out.parquet")["score"].to_list() == scores[::2]
    assert json.loads((tmp_path / "out.parquet.rejects.jsonl").read_text())["line"] == 2
