"""How replay's time and memory grow with the file: 6M against 60M simulated rows, CSV to Parquet.

With `repeat`, customers come back. With `new`, nearly every sender is new, as in PaySim, so the larger run
has more keys than fit in memory and spills them to disk. `--unsorted` deals the rows into two halves, one
after the other, so that replay must sort on disk. Input files are kept, and take about 5 GB for 60M rows.
"""

import argparse
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.harness import HITHERTO, Failures, cached, note, print_table, require, run, scratch
from hitherto.training.simulate import chunks

CHECKED_ROWS = 60_000  # about this many rows are recomputed for each key


def input_file(accounts: str, rows: int, unsorted: bool) -> Path:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[6_000_000, 60_000_000])
    parser.add_argument("--accounts", nargs="+", choices=["repeat", "new"], default=["repeat", "new"])
    parser.add_argument("--unsorted", action="store_true")
    options = parser.parse_args()
    table: list[list[object]] = []
    with Failures() as failures, tempfile.TemporaryDirectory(dir=scratch("runs")) as folder:
        output = Path(folder, "features.parquet")
        replay = [*HITHERTO, "replay", "--spec", "paysim", "-o", output]
        run([*replay, input_file("repeat", 1000, options.unsorted)])  # compiles the kernels
        for accounts in options.accounts:
            walls = []
            with failures.noted():
                for rows in options.rows:
                    note(f"replaying {rows:,} rows with {accounts} accounts")
                    source = input_file(accounts, rows, options.unsorted)
                    output.unlink(missing_ok=True)
                    usage = run([*replay, source])
                    check(source, output, rows)
                    walls.append(usage.wall)
                    table.append(
                        [accounts, rows, usage.wall, usage.cpu, usage.peak_mb, usage.wall / walls[0]]
                    )
        print_table(
            f"Replay at scale: {'unsorted' if options.unsorted else 'sorted'} CSV to Parquet, whole process",
            ["Accounts", "Rows", "Wall s", "CPU s", "Peak MB", "Time over the smallest"],
            table,
        )


if __name__ == "__main__":
    main()
