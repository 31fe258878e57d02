"""What a scikit-learn pipeline is fitted on and fed."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from stream_app.batch.columns import Column, Columns, Text, length, take
from stream_app.spec import Spec


def model_frame(spec: Spec, rows: Columns) -> pl.DataFrame:
    """The model's inputs: numbers with NaN for missing, and strings with "" for missing."""
    return frame_of(spec.model.inputs, rows)


def frame_of(names: Iterable[str], rows: Columns) -> pl.DataFrame:
    return pl.DataFrame({name: _series(rows[name]) for name in names})


def _series(column: Column) -> pl.Series:
    if isinstance(column, Text):
        return column.to_series().fill_null("")
    return pl.Series(np.where(np.isinf(column), np.nan, column))


def thin(rows: Columns, limit: int) -> Columns:
    """At most `limit` rows, evenly spaced."""
    count = length(rows)
    return rows if count <= limit else take(rows, np.arange(limit) * count // limit)
