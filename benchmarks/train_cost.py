"""The whole of a default `train`, from CSV, against one plain fit of its classifier on rows in memory."""

import argparse
import json
import time

import polars as pl
from sklearn.base import clone

from benchmarks.harness import HITHERTO, cached, note, print_table, require, run, scratch
from stream_app.batch.columns import from_frame
from stream_app.model import Model, model_frame


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=6_000_000)
    parser.add_argument("--spec", default="paysim", choices=["paysim", "paysim-preauth"])
    options = parser.parse_args()
    folder = scratch("train_cost")

    def simulated(rows: int) -> object:
        return cached(
            folder / f"{rows}.csv", lambda path: run([*HITHERTO, "simulate", "--rows", rows, "-o", path])
        )

    data, features, out = simulated(options.rows), folder / "features.parquet", folder / "model"
    note("compiling kernels")
    run([*HITHERTO, "train", simulated(5000), "--spec", options.spec, "-o", out])
    note("training")
    whole = run([*HITHERTO, "train", data, "--spec", options.spec, "-o", out])
    metrics = json.loads((out / "metrics.json").read_text())
    used = metrics["fitted"]["rows"] + metrics["test"]["rows"]
    require(used == options.rows, f"train used {used} rows of {options.rows}")

    note("fitting plainly")
    run([*HITHERTO, "replay", data, "--spec", options.spec, "-o", features])
    model = Model.load(out)
    table = pl.read_parquet(features, columns=[*model.spec.model.inputs, "isFraud"])
    matrix = model.pipeline[:-1].transform(model_frame(model.spec, from_frame(table)))
    require(len(matrix) == options.rows, f"the plain fit got {len(matrix)} rows of {options.rows}")
    start, cpu_start = time.perf_counter(), time.process_time()
    clone(model.pipeline[-1]).fit(matrix, table["isFraud"].to_numpy())
    wall, cpu = time.perf_counter() - start, time.process_time() - cpu_start

    print_table(
        f"Cost of `train` on {options.rows:,} rows ({options.spec})",
        ["Work", "Wall s", "CPU s", "Peak MB", "Times the plain fit"],
        [
            ["One plain fit, features already in memory", wall, cpu, "", 1.0],
            ["`train`: read, replay, folds, audit, fit, test, report", *whole[:3], whole.wall / wall],
        ],
    )


if __name__ == "__main__":
    main()
