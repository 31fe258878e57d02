import sys
from contextlib import ExitStack
from pathlib import Path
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
    streams: Annotated[
        Path | None,
        Option(
            metavar="FOLDER", help="Also write logins, issuer answers and chargebacks, for paysim-streams."
        ),
    ] = None,
) -> None:
    """Write labelled transactions that the paysim specs can read."""
    from hitherto.training.files.output import open_output
    from hitherto.training.progress import progress
    from hitherto.training.simulate import chunks
    from hitherto.training.simulate_streams import TIMES, around
    from stream_app.errors import require_local

    require_local(streams, "the folder of --streams")
    frauds, done, files = 0, 0, {name: streams / f"{name}.parquet" for name in TIMES} if streams else {}
    with open_output(output) as write, progress("Simulating", total=rows) as advance, ExitStack() as stack:
        writers = {name: stack.enter_context(open_output(file)) for name, file in files.items()}
        for chunk in chunks(rows, seed, new_accounts=new_accounts):
            chunk, others = around(chunk, seed, done) if streams else (chunk, {})
            write(chunk)
            for name, events in others.items():
                writers[name](events)
            frauds, done = frauds + int(chunk["isFraud"].sum()), done + chunk.height
            advance(chunk.height)
    print(f"Wrote {rows:,} transactions, {frauds:,} of them frauds, to {output}", file=sys.stderr)
    if files:
        print(
            "Give the rest as", *(f"--stream {name}={file}" for name, file in files.items()), file=sys.stderr
        )
