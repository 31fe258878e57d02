"""The commands of docs/tutorial.md, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl

PAGE = Path(__file__).resolve().parents[2] / "docs" / "tutorial.md"


def test_the_tutorial(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language == "sh":
            ran = subprocess.run(
                ["sh", "-ec", block],
                cwd=tmp_path,
                env=os.environ | {"PATH": path},
                capture_output=True,
                text=True,
            )
            assert ran.returncode == 0, ran.stdout + ran.stderr
            printed = ran.stdout
        elif language == "toml":
            with (tmp_path / "spec.toml").open("a") as spec:
                spec.write(block)
        else:
            assert block in printed

    features, scores = (
        pl.read_parquet(tmp_path / "features.parquet"),
        pl.read_csv(tmp_path / "scores.csv", infer_schema_length=None),
    )
    assert features["largest_transfer_7d"].max() > 0
    assert scores.columns == [*features.columns, "score", "decision", "reasons"]
    unseen = scores.filter(pl.col("step") >= 600)
    assert unseen.filter(isFraud=1)["score"].mean() > 5 * unseen.filter(isFraud=0)["score"].mean()
    assert pl.read_ndjson(tmp_path / "scores.jsonl", infer_schema_length=None)["score"].count() == 1000
