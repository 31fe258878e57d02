"""What a file's name says about its format."""

from pathlib import PurePath
from typing import Literal, NamedTuple

from stream_app.errors import InputError

Kind = Literal["csv", "jsonl", "parquet", "avro"]

STANDARD_STREAM = "-"

_KINDS: dict[str, Kind] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".avro": "avro",
}


class Format(NamedTuple):
    kind: Kind
    compression: str  # ".gz", ".zip" or ""


def known_format(name: str) -> Format | None:
    path = PurePath(name.lower())
    compression = path.suffix if path.suffix in (".gz", ".zip") else ""
    kind = _KINDS.get(PurePath(path.stem).suffix if compression else path.suffix)
    return (
        None if kind is None or (compression and kind in ("parquet", "avro")) else Format(kind, compression)
    )


def format_of(name: str) -> Format:
    if found := known_format(name):
        return found
    raise InputError(
        f"{name}: the name must end in .csv, .tsv, .jsonl, .ndjson, .parquet or .avro; "
        "all but Parquet and Avro may add .gz or .zip"
    )
