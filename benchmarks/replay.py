"""Offline features against pandas, Polars and DuckDB, which compute and write the same columns.

`drafted` is a Parquet file of card payments with the spec that `init` drafts for it. `accounts` is a PaySim-
shaped CSV file with PaySim's 19 features. `windows` is a Parquet file of card payments with a count and a
mean over three windows and two keys: the Fraud Detection Handbook's own rows with `--handbook`, and else
simulated ones. Processes take turns, and their figures are medians of the repeats. Times in memory are the
best of the repeats. Hitherto's kernels are cached.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from sys import executable
from typing import Any

import polars as pl

import hitherto
from benchmarks import drafted, revisions
from benchmarks.harness import HITHERTO, Failures, best_of, cached, note, print_table, run, scratch
from benchmarks.peers.batch import peer
from benchmarks.turns import in_turns, medians
from benchmarks.workloads import WORKLOADS, check_answers

SIZES = {
    "drafted": [1_000_000, 10_000_000],
    "accounts": [200_000, 6_362_620],
    "windows": [200_000, 1_754_155],
}
TITLES = {"hitherto": "Hitherto", "pandas": "pandas", "polars": "Polars", "duckdb": "DuckDB"}
TOLERANCE = 1e-6  # the peers' running sums leave residue


def input_file(stream: str, rows: int, handbook: Path | None) -> Path:
    generate = WORKLOADS[stream].generate
    if stream == "drafted":
        return drafted.payments_file(rows)
    if stream == "accounts":
        return cached(
            scratch("data") / f"accounts-{rows}.csv", lambda path: generate(rows, 2).write_csv(path)
        )

    def write(path: Path) -> None:
        if handbook:
            frame = pl.read_parquet(handbook, columns=[*WORKLOADS[stream].spec.fields, "TX_FRAUD"])
        else:
            frame = generate(rows, 2).with_columns(pl.from_epoch("TX_DATETIME"))
        frame.sort("TX_DATETIME", maintain_order=True).head(rows).write_parquet(path)

    return cached(scratch("data") / f"{'handbook' if handbook else 'windows'}-{rows}.parquet", write)


def check_file(who: str, found: Path, expected: Path) -> None:
    """A few columns at a time, since two wide files may not fit in memory."""
    names, given = list(pl.read_parquet_schema(expected)), pl.read_parquet_schema(found)
    for start in range(0, len(names), 8):
        some = names[start : start + 8]
        theirs = pl.scan_parquet(found).select(name for name in some if name in given).collect()
        check_answers(who, theirs, pl.read_parquet(expected, columns=some), TOLERANCE)


def whole_processes(stream: str, source: Path, options: argparse.Namespace, failures: Failures) -> None:
    with tempfile.TemporaryDirectory(dir=scratch("runs")) as folder:
        ours, theirs = Path(folder, "ours.parquet"), Path(folder, "theirs.parquet")
        replay = ["replay", "--spec", WORKLOADS[stream].spec_file(Path(folder)), "-o"]
        commands: dict[str, list[object]] = {"Hitherto": [*HITHERTO, *replay, ours, source]}
        for revision in map(revisions.Revision, options.earlier):
            commands[revision.title] = [*revision.command, *replay, theirs, source]
        for command in commands.values():  # compiles the kernels
            run([*command[:-2], theirs, input_file(stream, 1000, options.handbook)])
        for name in options.peers:
            commands[TITLES[name]] = [
                executable,
                "-m",
                "benchmarks.peers.batch",
                name,
                stream,
                source,
                theirs,
            ]
        checked = {"Hitherto"}

        def measure(title: str) -> list[float]:
            note(f"running {title} on {source.name}")
            (ours if title == "Hitherto" else theirs).unlink(missing_ok=True)  # replacing a file takes longer
            usage = run(commands[title])
            if title not in checked:
                check_file(title, theirs, ours)
                checked.add(title)
            return [usage.wall, usage.cpu, usage.peak_mb]

        runs = in_turns({title: partial(measure, title) for title in commands}, options.repeats, failures)
        if "Hitherto" not in runs:
            return
        count = pl.scan_parquet(ours).select(pl.len()).collect().item()
    rows: list[list[Any]] = [[title, *medians(each), min(each)[0]] for title, each in runs.items()]
    print_table(
        f"Replay, whole process: {source.name}, {count:,} rows, to Parquet, median of {options.repeats}",
        ["System", "Wall s", "CPU s", "Peak MB", "Best wall s", "Hitherto's lead", "Memory over Hitherto's"],
        [[*row, row[1] / rows[0][1], row[3] / rows[0][3]] for row in rows],
    )


def in_memory(source: Path, options: argparse.Namespace) -> None:
    """From each library's own frame to its own frame, or from and to an Arrow table for DuckDB."""
    import duckdb

    frame = pl.read_parquet(source)
    for_pandas, for_duckdb = frame.to_pandas(), frame.to_arrow()
    jobs: dict[str, Callable[[], Any]] = {
        "hitherto": lambda: hitherto.replay(frame, WORKLOADS["windows"].spec),
        "pandas": lambda: peer("pandas").windows(for_pandas),
        "polars": lambda: peer("polars").windows(frame.lazy()).collect(),
        "duckdb": lambda: peer("duckdb").windows(duckdb.from_arrow(for_duckdb)).to_arrow_table(),
    }
    expected, seconds = jobs["hitherto"](), {}
    for name in ["hitherto", *options.peers]:
        check_answers(name, pl.DataFrame(jobs[name]()), expected, TOLERANCE)
        seconds[name] = best_of(jobs[name], options.repeats)
    print_table(
        f"Replay, in memory: {source.name}, {len(frame):,} rows",
        ["System", "Wall s", "Hitherto's lead"],
        [[TITLES[name], wall, wall / seconds["hitherto"]] for name, wall in seconds.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", help=f"default: {SIZES}")
    parser.add_argument("--streams", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--peers", nargs="*", choices=list(TITLES)[1:], default=list(TITLES)[1:])
    parser.add_argument("--handbook", type=Path, help="the Handbook's transactions, as Parquet")
    parser.add_argument("--earlier", nargs="+", default=[], metavar="REVISION", help=revisions.HELP)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with Failures() as failures:
        for stream in options.streams:
            for rows in options.rows or SIZES[stream]:
                source = input_file(stream, rows, options.handbook)
                whole_processes(stream, source, options, failures)
                if stream == "windows":
                    with failures.noted():
                        in_memory(source, options)


if __name__ == "__main__":
    main()
