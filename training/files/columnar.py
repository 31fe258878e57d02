"""Reading what already has typed columns: Parquet files, and pandas and Polars frames."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hitherto.training.files.footer import special_types
from hitherto.training.files.store_errors import cause_of
from hitherto.training.files.tables import CHUNK_ROWS, Chunk, Raw, Wanted, typed
from hitherto.training.files.urls import Url
from stream_app.errors import InputError
from stream_app.values.names import with_nested

_PARQUET_SLICE_ROWS = 8 * CHUNK_ROWS  # a slice decodes the row groups it touches, so small ones repeat work


def read_parquet(path: Path | Url, wanted: Wanted) -> Iterator[Chunk]:
    # Polars would refuse a whole file for a zone such as +05:30. Instants are stored in UTC whatever it is.
    os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"
    options = path.polars_options() if isinstance(path, Url) else {}
    scan = partial(pl.scan_parquet, str(path), glob=False, **options)
    try:
        schema, special = scan().collect_schema(), special_types(path)
        exact = {name: _stored_as(name, dtype, special) for name, dtype in schema.items()}
        table = scan(schema=exact if "INT96" in special.values() else None)
        yield from read_polars(table, wanted, special)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"cannot be read as Parquet: {cause_of(error)}") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or cause_of(error)}") from None


def read_polars(
    frame: pl.DataFrame | pl.LazyFrame, wanted: Wanted, special: Mapping[str, str] | None = None
) -> Iterator[Chunk]:
    table = frame.lazy()
    leaves = [
        leaf for name, dtype in table.collect_schema().items() for leaf in _leaves(name, pl.col(name), dtype)
    ]
    columns = []
    for name, place in wanted.find([path for path, _ in leaves]).items():
        path, column = leaves[place]
        match (special or {}).get(path):
            case "UUID":
                column = column.bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
            case None | "INT96":
                pass
            case kind if wanted.columns:
                raise InputError(f"column {path!r} has the Parquet type {kind}, which cannot be read")
            case _:
                continue
        columns.append(column.alias(name))
    rows, table = table.select(pl.len()).collect().item(), table.select(columns)
    start = 0
    while start < rows:
        for part in table.slice(start, _PARQUET_SLICE_ROWS).collect().iter_slices(CHUNK_ROWS):
            yield _chunk(dict(part.to_dict()), start, start + part.height, rows)
            start += part.height


def read_pandas(frame: Any, wanted: Wanted) -> Iterator[Chunk]:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns: list[tuple[str, Any]] = []
    for name, column in frame.items():
        if column.dtype == object and wanted.names and wanted.names.leads_on(str(name)):
            *nested, _ = with_nested([(str(name), column.tolist())], wanted.names)
            columns += nested
        columns.append((str(name), column))
    places = wanted.find([name for name, _ in columns])
    for start in range(0, len(frame), CHUNK_ROWS):
        stop = min(start + CHUNK_ROWS, len(frame))
        part = {name: _from_pandas(columns[place][1], slice(start, stop)) for name, place in places.items()}
        yield _chunk(part, start, stop, len(frame))


def _stored_as(path: str, dtype: Any, special: Mapping[str, str]) -> Any:
    """Polars takes INT96 for nanoseconds, which cannot hold a time outside the years 1677 to 2262."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({f.name: _stored_as(f"{path}.{f.name}", f.dtype, special) for f in dtype.fields})
    return pl.Datetime("us", dtype.time_zone) if special.get(path) == "INT96" else dtype


def _chunk(columns: dict[str, Raw], start: int, stop: int, rows: int) -> Chunk:
    return Chunk(columns, np.arange(start + 1, stop + 1), done=stop / rows)


def _leaves(name: str, column: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr]]:
    if isinstance(dtype, pl.Struct):
        for inner in dtype.fields:
            yield from _leaves(f"{name}.{inner.name}", column.struct.field(inner.name), inner.dtype)
    else:
        yield name, column


def _from_pandas(whole: Any, rows: slice) -> Raw:
    """Polars' own conversion needs PyArrow, and refuses columns of mixed types."""
    if isinstance(whole, list):
        return typed(whole[rows])
    column = whole.iloc[rows]
    if column.dtype.kind == "M":
        times = pl.Series(column.to_numpy("datetime64[us]"))
        return times if getattr(column.dtype, "tz", None) is None else times.dt.replace_time_zone("UTC")
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    return typed(column.astype(object).where(column.notna(), None).tolist())
