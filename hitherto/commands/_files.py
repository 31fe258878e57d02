"""Arguments and options shared by the commands that read files."""

from pathlib import Path
from typing import Annotated

import typer

from stream_app.errors import InputError

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="CSV, JSON Lines or Parquet files, or folders of them; text may be .gz or .zip.",
    ),
]
SpecName = Annotated[str, typer.Option("--spec", help="A TOML file, or the name of a built-in spec.")]
References = Annotated[
    list[str] | None,
    typer.Option("--reference", metavar="NAME=FILE", help="The rows of a reference table in the spec."),
]
DaskCluster = Annotated[
    str | None, typer.Option("--cluster", metavar="ADDRESS", help="Compute history on this Dask scheduler.")
]
Output = Annotated[
    Path,
    typer.Option("--output", "-o", help="A .csv, .jsonl or .parquet file, or - for JSON Lines on stdout."),
]
Since = Annotated[str | None, typer.Option("--from", metavar="DATE", help="Earlier rows only build history.")]
Until = Annotated[
    str | None, typer.Option("--until", metavar="DATE", help="Learn from rows before this time.")
]


def references_of(values: list[str] | None) -> dict[str, Path]:
    references: dict[str, Path] = {}
    for value in values or []:
        name, _, file = value.partition("=")
        if not (name and file):
            raise InputError(f"--reference {value}: expected NAME=FILE")
        if name in references:
            raise InputError(f"--reference {name} is given twice; for several files, give their folder")
        references[name] = Path(file)
    return references
