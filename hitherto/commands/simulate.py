import sys
from typing import Annotated

from typer import Option


def simulate(
    output: Annotated[
        str,
        Option(
            "--output", "-o", metavar="FILE", help="A CSV, JSON Lines or Parquet file, a .parquet URL, or -."
        ),
    ],
    rows: Annotated[int, Option(help="How many transactions, spread over 31 days.")] = 100_000,
    seed: Annotated[int, Option(help="The same seed and size give the same file.")] = 0,
    new_accounts: Annotated[
        bool, Option("--new-accounts", help="Almost no sender returns, as in PaySim itself.")
    ] = False,
) -> None:
    """Write labelled transactions that the paysim specs can read."""
    from hitherto.training.files.output import open_output
    from hitherto.training.progress import progress
    from hitherto.training.simulate import chunks

    frauds = 0
    with open_output(output) as write, progress("Simulating", total=rows) as advance:
        for chunk in chunks(rows, seed, new_accounts=new_accounts):
            write(chunk)
            frauds += int(chunk["isFraud"].sum())
            advance(chunk.height)
    print(f"Wrote {rows:,} transactions, {frauds:,} of them frauds, to {output}", file=sys.stderr)
