"""What every reader is asked for, and what it returns."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec import UNSET
from numpy.typing import NDArray

from stream_app.errors import InputError, nearest
from stream_app.spec.input import simplified
from stream_app.values.names import Names

CHUNK_ROWS = 1 << 16
MAX_COLUMNS = 10_000

# A list holds values of more than one type, as JSON and pandas allow.
type Raw = pl.Series | list[Any]


@dataclass
class Chunk:
    """Consecutive rows of a source, their values not yet checked."""

    columns: dict[str, Raw]  # under the spec's names; those that the source lacks are left out
    lines: NDArray[np.int64]  # where each row starts, or its number in a source that has no lines
    unreadable: list[tuple[int, str]] = field(default_factory=list)  # line and reason
    done: float = 0.0  # the share of the source that has been read
    delimiter: str | None = None  # set for CSV, whose cells have no type of their own and come trimmed


class Column(NamedTuple):
    name: str  # what the source is expected to call it
    required: bool = True
    numeric: bool = False


@dataclass(frozen=True)
class Wanted:
    """The columns to read, under the spec's names. With none given, every column under its own name."""

    columns: Mapping[str, Column] = field(default_factory=dict)
    names: Names | None = None
    changes: Container[str] | None = None  # the kinds of Debezium's change events that are rows

    def count_in(self, header: Iterable[str]) -> int:
        return len({simplified(column.name) for column in self.columns.values()} & {*map(simplified, header)})

    def find(self, header: list[str]) -> dict[str, int]:
        """The position of each column. The header must have all the required ones."""
        if len(header) > MAX_COLUMNS:
            raise InputError(f"has more than the limit of {MAX_COLUMNS:,} columns")
        columns = self.columns or {name: Column(name) for name in header if simplified(name)}
        matches = (self.names or Names({name: name for name in columns})).match(header)
        found = {}
        for name, column in columns.items():
            places = matches.get(name, [[]])[0]
            if len(places) > 1:
                rivals = " and ".join(repr(header[place]) for place in places)
                raise InputError(f"columns {rivals} could each be {name!r}; rename or remove all but one")
            if places:
                found[name] = places[0]
            elif column.required:
                advice = nearest(column.name, [repr(other)[1:-1][:40] for other in header[:40] if other])
                ending = advice if advice.endswith("?") else f"{advice}."
                raise InputError(f"has no column {column.name!r}; {ending} {mapping_advice(name)}")
        return found


def mapping_advice(name: str) -> str:
    return f'To read another column, add `{name} = "ITS NAME"` under [input.columns] in the spec'


def typed(values: list[Any]) -> Raw:
    """Python values as a series, if they are all of one simple type."""
    types = set(map(type, values))
    if type(UNSET) in types:
        values = [None if value is UNSET else value for value in values]
    types -= {type(None), type(UNSET)}
    if len(types) > 1:
        return values
    dtypes = {str: pl.String, float: pl.Float64, int: pl.Int64, bool: pl.Boolean}
    if (dtype := dtypes.get(types.pop() if types else str)) is None:
        return values
    try:
        return pl.Series(values, dtype=dtype)
    except TypeError, OverflowError, UnicodeError:
        return values  # integers of more than 64 bits, or lone surrogates
