"""How replay's time and memory grow when the file grows ten times, to Parquet.

`repeat` and `new` are simulated CSV files with the `paysim` spec: customers come back, or nearly every sender
is new. `drafted` is a Parquet file of card payments with the spec that `init` drafts. `--unsorted` makes
replay sort on disk first. Input files are kept, and take about 5 GB for 60M rows.
"""

import argparse
import tempfile
from pathlib import Path

import polars as pl

from benchmarks import drafted
from benchmarks.harness import HITHERTO, Failures, cached, note, print_table, require, run, scratch
from benchmarks.workloads import WORKLOADS, check_answers
from hitherto.training.simulate import chunks

SIZES = {
    "repeat": [6_000_000, 60_000_000],
    "new": [6_000_000, 60_000_000],
    "drafted": [1_000_000, 10_000_000],
}
CHECKED_ROWS = 60_000  # about this many rows are recomputed for each key


def input_file(accounts: str, rows: int, unsorted: bool) -> Path:
    if accounts == "drafted":
        return drafted.payments_file(rows, unsorted)

    def write(path: Path) -> None:
        with path.open("wb") as file:
            for half in range(1 + unsorted):
                for chunk in chunks(rows, 2, new_accounts=accounts == "new"):
                    chunk.gather_every(1 + unsorted, half).write_csv(file, include_header=not file.tell())

    return cached(scratch("data") / f"scale-{accounts}-{rows}{'-unsorted' * unsorted}.csv", write)


def check(source: Path, output: Path, rows: int) -> None:
    """Every row is there, in order, and a sample of keys has the counts that Polars gives."""
    result = pl.scan_parquet(output)
    steps = result.select("step").collect().to_series()
    require(len(steps) == rows and steps.is_sorted(), "rows are missing or out of order")
    for key, feature in (("nameOrig", "orig_prior_txn_count"), ("nameDest", "dest_prior_txn_count")):
        sampled = pl.col(key).hash() % max(rows // CHECKED_ROWS, 1) == 0
        expected = (
            pl.scan_csv(source)
            .filter(sampled)
            .sort("step", maintain_order=True)
            .select(key, "amount", pl.int_range(pl.len()).over(key).cast(pl.Float64).alias(feature))
            .collect()
        )
        got = result.filter(sampled).select(expected.columns).collect()
        require(expected.height and got.equals(expected), f"{feature} differs from Polars'")


def check_drafted(output: Path, rows: int) -> None:
    """Every row is there, in order, and a sample of cards has the sums that a join of its rows gives."""
    result = pl.scan_parquet(output).with_row_index()
    times = result.select("created_at").collect().to_series()
    require(len(times) == rows and times.is_sorted(), "rows are missing or out of order")
    sampled = pl.col("card_id").hash() % max(10 * rows // CHECKED_ROWS, 1) == 0
    some = (
        result.filter(sampled).select("index", "card_id", "created_at", "amount", "card_id_sum_1d").collect()
    )
    recent = pl.col("created_at") - pl.col("created_at_right") <= pl.duration(days=1)
    earlier = pl.col("amount_right").filter(recent, pl.col("index_right") < pl.col("index"))
    expected = some.join(some, on="card_id").group_by("index").agg(card_id_sum_1d=earlier.sum())
    check_answers("Hitherto", some, expected.sort("index"), 1e-9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", help=f"default: {SIZES}")
    parser.add_argument("--accounts", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--unsorted", action="store_true")
    options = parser.parse_args()
    table: list[list[object]] = []
    with Failures() as failures, tempfile.TemporaryDirectory(dir=scratch("runs")) as folder:
        output = Path(folder, "features.parquet")
        for accounts in options.accounts:
            spec = WORKLOADS["drafted"].spec_file(Path(folder)) if accounts == "drafted" else "paysim"
            replay, walls = [*HITHERTO, "replay", "--spec", spec, "-o", output], []
            run([*replay, input_file(accounts, 20_000, options.unsorted)])  # compiles the kernels
            with failures.noted():
                for rows in options.rows or SIZES[accounts]:
                    note(f"replaying {rows:,} rows with {accounts} accounts")
                    source = input_file(accounts, rows, options.unsorted)
                    output.unlink(missing_ok=True)
                    usage = run([*replay, source])
                    check_drafted(output, rows) if accounts == "drafted" else check(source, output, rows)
                    walls.append(usage.wall)
                    table.append(
                        [accounts, rows, usage.wall, usage.cpu, usage.peak_mb, usage.wall / walls[0]]
                    )
        print_table(
            f"Replay at scale: {'unsorted' if options.unsorted else 'sorted'}, to Parquet, whole process",
            ["Accounts", "Rows", "Wall s", "CPU s", "Peak MB", "Time over the smallest"],
            table,
        )


if __name__ == "__main__":
    main()
