"""Arguments and options shared by the commands that read files."""

from typing import Annotated

import typer

from stream_app.errors import InputError, is_url

Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="CSV, JSON Lines, Parquet or Avro files, or folders of them; text may be .gz or .zip. "
        "Parquet may be at a URL, such as s3://bucket/prefix.",
    ),
]
SpecName = Annotated[str, typer.Option("--spec", help="A TOML file, or the name of a built-in spec.")]
StreamFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--stream",
        "--reference",
        metavar="NAME=FILE",
        help="The rows of a stream, a follow-up such as frauds, or a reference table.",
    ),
]
DaskCluster = Annotated[
    str | None, typer.Option("--cluster", metavar="ADDRESS", help="Compute history on this Dask scheduler.")
]
Output = Annotated[
    str,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="A .csv, .jsonl or .parquet file, a .parquet URL, or - for JSON Lines on stdout.",
    ),
]
Since = Annotated[str | None, typer.Option("--from", metavar="DATE", help="Earlier rows only build history.")]
Until = Annotated[
    str | None, typer.Option("--until", metavar="DATE", help="Learn from rows before this time.")
]


def streams_of(values: list[str] | None) -> dict[str, str]:
    streams: dict[str, str] = {}
    for value in values or []:
        if is_url(value):  # not quoted, since it may hold a secret
            raise InputError("--stream: expected NAME=URL")
        name, _, file = value.partition("=")
        if not (name and file):
            raise InputError(f"--stream {value}: expected NAME=FILE")
        if name in streams:
            raise InputError(f"--stream {name} is given twice; for several files, give their folder")
        streams[name] = file
    return streams
