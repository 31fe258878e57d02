"""What is done through the Python API: by a release when its fixtures are written, and again by the tests.

`write.py` runs this file as a script with the release on the path, so it imports nothing from the tests.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from sklearn.ensemble import RandomForestClassifier

import hitherto

MODELS = "trees", "strict", "linear", "words"
SPECS = {"shop": "payments.jsonl", "drafted": "payments.jsonl", "export": "export.csv"}
KEPT = 200  # the latest rows of a table, which saw the most history


def references(folder):
    return {"accounts": folder / "accounts.jsonl"}


def replayed(folder, name):
    spec, tables = folder / "specs" / f"{name}.toml", references(folder) if name == "shop" else None
    return hitherto.replay(folder / SPECS[name], spec, references=tables).tail(KEPT)


def scored(folder, name):
    model = folder / "models" / name
    return hitherto.score(folder / "payments.jsonl", model, references=references(folder)).tail(KEPT)


def open_stream(folder, state_dir):
    return hitherto.Stream(folder / "models/words", shadow=folder / "models/linear", state_dir=state_dir)


def feed(stream, steps):
    """The outcomes of the steps' transactions."""
    outcomes = []
    for step in steps:
        values = [value.encode() for _, value in step["records"]]
        if step["role"] == "transactions":
            outcomes += map(json.loads, stream.score_json(values))
            continue
        for event in map(json.loads, values[:-1]):
            if step["role"] == "frauds":
                stream.report_fraud(event)
            else:
                stream.update_reference(step["role"], event)
    return outcomes


def train(folder):
    for name in "trees", "linear", "words":
        forest = RandomForestClassifier(5, max_depth=4) if name == "words" else None
        spec, model = folder / "specs" / f"{name}.toml", folder / "models" / name
        hitherto.train(folder / "past.jsonl", spec, model, references=references(folder), estimator=forest)


def record(folder):
    for name in SPECS:
        replayed(folder, name).write_parquet(folder / "results" / f"spec-{name}.parquet")
    for name in MODELS:
        scored(folder, name).write_parquet(folder / "results" / f"model-{name}.parquet")
    story = json.loads((folder / "story.json").read_text())
    with open_stream(folder, folder / "stream") as stream:
        stream.backfill(folder / "past.jsonl", {"accounts": folder / "past-accounts.jsonl"})
        feed(stream, story["first"] + story["second"] + story["tail"])
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_stream(folder, shutil.copytree(folder / "stream", Path(scratch, "stream"))) as stream,
    ):
        outcomes = feed(stream, story["upgraded"] + story["last"])
    (folder / "results/stream.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    action, checkout = sys.argv[1:]
    assert Path(hitherto.__file__).is_relative_to(checkout), f"{hitherto.__file__} is not the release"
    {"train": train, "record": record}[action](Path())
