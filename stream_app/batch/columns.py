"""The columnar batch that every stage passes on.

Numbers, booleans (0 and 1) and times (microseconds since 1970) are float64 with NaN for missing. Strings are
`Text`. A batch is a plain dict of these and not a data frame, so that a batch of one costs microseconds.
"""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_app.batch.keys import Keys, number_keys, text_keys
from stream_app.batch.packed import end_to_end

if TYPE_CHECKING:
    import polars as pl

TIME = (
    "_time"  # a transaction's own time, also on its follow-ups once they are joined to it; any other event's
)
AT = "_at"  # when the event takes effect: TIME, except that a follow-up takes effect once it is known
UNTIMED = -(2.0**62)  # as AT, until a follow-up that has only a delay is joined
STREAM = "_stream"  # an index into Spec.streams
LABEL = "_label"
LABEL_TIME = "_label_time"
PARTITION, OFFSET, SENT = "_partition", "_offset", "_sent"  # what the journal notes of an input record
GENUINE = "_genuine"  # 1 where a fraud report says that there was no fraud
ASSUMED = "_assumed"  # 1 where a fraud report has no time of its own, and so is newer than no other
UNTIL = "_until"  # where present, the row takes an earlier follow-up back, from this time on
SERIAL = "_serial"  # counts follow-ups, to tell apart those of one time and value
HELD = "_held"  # no earlier follow-up can be taken back any more
LATE = "late"
TRANSACTION, REPORT = 0, 1  # in STREAM

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]
Rows = NDArray[np.integer] | Flags | slice


class _Unspelled:
    """Stands for strings of which only the number is known, so that reading one is an error."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count


class Text:
    """Nullable strings, held as a list or a Polars series: whichever the source had."""

    def __init__(self, values: list[str | None] | pl.Series) -> None:
        self._values = values

    @classmethod
    def of(cls, values: Sequence[str | None]) -> Text:
        return cls(cast("list[str | None]", values) if isinstance(values, list) else list(values))

    @classmethod
    def from_series(cls, series: pl.Series) -> Text:
        return cls(series.cast(str))

    @classmethod
    def unspelled(cls, keys: Keys) -> Text:
        """Good only for telling its values apart."""
        text = cls(cast(Any, _Unspelled(len(keys))))
        text.keys, text.missing = keys, keys[:, 1] == 0
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return Text, (self._values,)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Text({self[:5].to_list()}, rows={len(self)})"

    def __getitem__(self, rows: Rows) -> Text:
        values = self._values
        if isinstance(rows, slice):
            return Text(values[rows])
        numbers = np.flatnonzero(rows) if rows.dtype == bool else rows
        if isinstance(values, list):
            return Text([values[row] for row in numbers.tolist()])
        return Text(values.gather(numbers))

    def to_list(self) -> list[str | None]:
        return self._values if isinstance(self._values, list) else self._values.to_list()

    def to_series(self) -> pl.Series:
        import polars as pl

        return pl.Series(self._values, dtype=pl.String) if isinstance(self._values, list) else self._values

    @property
    def nbytes(self) -> int:
        return int(self.to_series().estimated_size()) + 16 * len(self)

    @cached_property
    def utf8(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The strings laid end to end, and the size of each in bytes; -1 where it is missing."""
        values = self._values
        if not isinstance(values, list):
            data = values.str.join().cast(bytes).item() if len(values) else b""  # type: ignore[arg-type]
            sizes = values.str.len_bytes()
            lengths = (
                (sizes.cast(int).fill_null(-1) if sizes.has_nulls() else sizes).to_numpy().astype(np.int64)
            )
        elif None not in values and (joined := "".join(cast("list[str]", values))).isascii():
            data = joined.encode()
            lengths = np.fromiter(map(len, cast("list[str]", values)), np.int64, len(values))
        else:
            return end_to_end([None if value is None else value.encode() for value in values])
        return np.frombuffer(data, np.uint8), lengths

    @cached_property
    def keys(self) -> Keys:
        return text_keys(*self.utf8)

    @cached_property
    def missing(self) -> NDArray[np.bool_]:
        return self.utf8[1] < 0


type Column = Numbers | Text
type Columns = dict[str, Any]  # each value is a Column; which sort follows from the spec


def keys_of(column: Column) -> Keys:
    return column.keys if isinstance(column, Text) else number_keys(column)


def missing(column: Column) -> NDArray[np.bool_]:
    return column.missing if isinstance(column, Text) else np.isnan(column)


def blank(size: int, text: bool) -> Column:
    """A column with every value missing."""
    return Text([None] * size) if text else np.full(size, np.nan)


def length(batch: Columns) -> int:
    return len(next(iter(batch.values()), ()))


def take(batch: Columns, rows: Rows) -> Columns:
    if not isinstance(rows, slice) and rows.dtype == bool:
        rows = np.flatnonzero(rows)
    return {name: column[rows] for name, column in batch.items()}


def without(batch: Columns, rows: NDArray[np.integer] | list[int]) -> Columns:
    return take(batch, np.delete(np.arange(length(batch)), rows)) if len(rows) else batch


def only(batch: Columns, names: Container[str]) -> Columns:
    return {name: column for name, column in batch.items() if name in names}


def pieces(batch: Columns, size: int) -> Iterator[Columns]:
    return (take(batch, slice(start, start + size)) for start in range(0, length(batch), size))


def concat(batches: Iterable[Columns]) -> Columns:
    """Stack batches. A column that some of them lack is missing in those rows."""
    batches = list(batches)
    if len(batches) == 1:
        return batches[0]
    is_text = {name: isinstance(column, Text) for batch in batches for name, column in batch.items()}
    return {
        name: _stack([batch[name] if name in batch else blank(length(batch), text) for batch in batches])
        for name, text in is_text.items()
    }


def _stack(parts: list[Any]) -> Column:
    if not isinstance(parts[0], Text):
        return np.concatenate(parts)
    if all(isinstance(part._values, list) for part in parts):
        return Text(list(chain.from_iterable(part._values for part in parts)))
    import polars as pl

    return Text(pl.concat([part.to_series().alias("") for part in parts]))


_DECODER = msgspec.msgpack.Decoder(dict[str, bytearray | list[str | None]])


def encode(batch: Columns) -> bytes:
    """MessagePack: a map from column name to a list of strings, or to little-endian float64 values."""
    return msgspec.msgpack.encode(
        {
            name: column.to_list() if isinstance(column, Text) else np.ascontiguousarray(column, "<f8").data
            for name, column in batch.items()
        }
    )


def decode(data: bytes | memoryview, ragged: bool = False) -> Columns:
    """Raises ValueError for anything but whole columns, which have one length unless they are `ragged`."""
    batch: Columns = {}
    for name, values in _DECODER.decode(data).items():
        if not isinstance(values, list) and len(values) % 8:
            raise ValueError(f"column {name!r} has {len(values)} bytes, which are not whole numbers of 8")
        batch[name] = Text(values) if isinstance(values, list) else np.frombuffer(values, "<f8")
    if not ragged and len(lengths := {len(column): name for name, column in batch.items()}) > 1:
        sizes = " and ".join(f"{name!r} has {size}" for size, name in lengths.items())
        raise ValueError(f"the columns differ in their number of rows: {sizes}")
    return batch


def from_frame(frame: pl.DataFrame) -> Columns:
    import polars as pl

    batch: Columns = {}
    for series in frame.get_columns():
        if series.dtype in (pl.String, pl.Categorical, pl.Enum):
            batch[series.name] = Text.from_series(series)
        else:
            numbers = series.dt.epoch("us") if series.dtype in (pl.Datetime, pl.Date) else series
            batch[series.name] = numbers.cast(pl.Float64).to_numpy(writable=True)
    return batch


def to_frame(batch: Columns, kinds: Mapping[str, str]) -> pl.DataFrame:
    """Every column of the batch; those whose kind is `bool` or `time` get that type."""
    import polars as pl

    columns = []
    for name, column in batch.items():
        series = column.to_series() if isinstance(column, Text) else pl.Series(column, nan_to_null=True)
        if kinds.get(name) == "bool":
            series = series.cast(pl.Boolean)
        elif kinds.get(name) == "time":
            series = series.cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
        columns.append(series.alias(name))
    return pl.DataFrame(columns)
