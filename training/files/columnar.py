"""Reading what already has typed columns: Parquet files, and pandas and Polars frames."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stream_app.errors import InputError
from training.files.tables import CHUNK_ROWS, Chunk, Raw, Wanted, typed

_PARQUET_SLICE_ROWS = 8 * CHUNK_ROWS  # a slice decodes the row groups it touches, so small ones repeat work


def read_parquet(path: Path, wanted: Wanted) -> Iterator[Chunk]:
    try:
        yield from read_polars(pl.scan_parquet(path, glob=False), wanted)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def read_polars(frame: pl.DataFrame | pl.LazyFrame, wanted: Wanted) -> Iterator[Chunk]:
    table = frame.lazy()
    leaves = [
        leaf for name, dtype in table.collect_schema().items() for leaf in _leaves(name, pl.col(name), dtype)
    ]
    places = wanted.find([name for name, _ in leaves])
    rows = table.select(pl.len()).collect().item()
    table = table.select([leaves[place][1].alias(name) for name, place in places.items()])
    start = 0
    while start < rows:
        for part in table.slice(start, _PARQUET_SLICE_ROWS).collect().iter_slices(CHUNK_ROWS):
            yield _chunk(dict(part.to_dict()), start, start + part.height, rows)
            start += part.height


def read_pandas(frame: Any, wanted: Wanted) -> Iterator[Chunk]:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    places = wanted.find([str(name) for name in frame.columns])
    for start in range(0, len(frame), CHUNK_ROWS):
        part = frame.iloc[start : start + CHUNK_ROWS]
        columns = {name: _from_pandas(part.iloc[:, place]) for name, place in places.items()}
        yield _chunk(columns, start, start + len(part), len(frame))


def _chunk(columns: dict[str, Raw], start: int, stop: int, rows: int) -> Chunk:
    return Chunk(columns, np.arange(start + 1, stop + 1), done=stop / rows)


def _leaves(name: str, column: pl.Expr, dtype: Any) -> Iterator[tuple[str, pl.Expr]]:
    if isinstance(dtype, pl.Struct):
        for inner in dtype.fields:
            yield from _leaves(f"{name}.{inner.name}", column.struct.field(inner.name), inner.dtype)
    else:
        yield name, column


def _from_pandas(column: Any) -> Raw:
    """Polars' own conversion needs PyArrow, and refuses columns of mixed types."""
    if column.dtype.kind == "M":
        times = pl.Series(column.to_numpy("datetime64[us]"))
        return times if getattr(column.dtype, "tz", None) is None else times.dt.replace_time_zone("UTC")
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    return typed(column.astype(object).where(column.notna(), None).tolist())
