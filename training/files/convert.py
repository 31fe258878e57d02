"""From a file's raw values to events of the spec's types, and a reason for each row that is not one.

The rules are those for Kafka messages, applied a column at a time. Values of mixed or unusual types, and
any that look wrong, go through the very code that reads messages.
"""

import numpy as np
import polars as pl

from stream_app.columns import LABEL, LABEL_TIME, TIME, Numbers, Text
from stream_app.messages.fields import MISSING, Problems, read_column, read_times
from stream_app.messages.times import expected_time, time_rule
from stream_app.messages.values import DAMAGED_ID, MAX_KEY_BYTES
from stream_app.spec import TEXT_KINDS, TRANSACTIONS, Field, Spec, Time
from training.files.dates import TimeColumn
from training.files.labels import EXPECTED_LABEL, INVALID, read_labels
from training.files.numbers import NumberColumn
from training.files.order import ORDER
from training.files.rejects import GOT
from training.files.tables import Chunk, Column, Raw, Wanted, mapping_advice

LINE = "_line"

_WHOLE_FLOAT = r"^(\d+)\.0+$"  # how pandas writes the ids of a column that has gaps


class Converter:
    """Converts the chunks of one file, and remembers the conventions that the file turns out to follow."""

    def __init__(self, spec: Spec, stream: str) -> None:
        self._spec, self._schema = spec, spec.schema(stream)
        events, own = spec.events, stream == TRANSACTIONS
        self._label = events.label if own else None
        self._times = {name: time_rule(spec, stream, name) for name in self._schema}
        self._clocks = {TIME: spec.time_of(stream)}  # the times that an event has besides its fields
        if own and events.received:
            self._clocks[ORDER] = events.received
        if own and events.label_time:
            self._clocks[LABEL_TIME] = events.label_time
        self._numbers: dict[str, NumberColumn] = {}
        self._dates: dict[tuple[str, ...], TimeColumn] = {}

    @property
    def wanted(self) -> Wanted:
        source = self._spec.input.column
        columns = {
            name: Column(source(name), target != LABEL_TIME, time.unit is not None)
            for target, time in reversed(self._clocks.items())
            for name in time.fields
        }
        for name, field in self._schema.items():
            if name not in columns or field.kind in TEXT_KINDS:
                required = name in columns or not field.optional
                columns[name] = Column(source(name), required, field.kind == "number")
        if self._label:
            columns[self._label] = Column(source(self._label), required=False, numeric=True)
        return Wanted(columns)

    def convert(self, chunk: Chunk) -> tuple[pl.DataFrame, list[tuple[int, str]]]:
        """The valid rows, and the line and first problem of each of the others."""
        self._chunk, self._lines = chunk, pl.Series(chunk.lines)
        self._reasons: dict[int, str] = {}
        self._values = {name: self._tidy(raw) for name, raw in chunk.columns.items()}
        clocks = {target: self._time(time, target == LABEL_TIME) for target, time in self._clocks.items()}
        columns: dict[str, pl.Series | Numbers] = {}
        for name, field in self._schema.items():
            is_the_time = field.kind == "time" and (name,) == self._clocks[TIME].fields
            columns[name] = clocks[TIME] if is_the_time else self._field(name, field)
        if self._label in self._values:
            columns[LABEL] = self._labels(str(self._label))
        frame = pl.DataFrame({**columns, ORDER: clocks[TIME], **clocks, LINE: self._lines})
        if self._reasons:
            frame = frame[np.delete(np.arange(frame.height), list(self._reasons))]
        invalid = [(int(chunk.lines[row]), reason) for row, reason in self._reasons.items()]
        return frame, sorted(invalid + chunk.unreadable)

    def _tidy(self, raw: Raw) -> Raw:
        """Series of text, 64-bit floats, integers, booleans or times; a list for anything else."""
        if isinstance(raw, list) or self._chunk.delimiter:
            return raw
        if raw.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null, pl.Time):
            return _without_empty(raw.cast(pl.String))
        if raw.dtype.is_float():
            return raw.cast(pl.Float64).fill_nan(None)
        return (
            raw
            if raw.dtype.is_integer() or raw.dtype in (pl.Boolean, pl.Datetime, pl.Date)
            else raw.to_list()
        )

    def _raw(self, name: str) -> Raw:
        if name in self._values:
            return self._values[name]
        return pl.repeat(None, len(self._lines), dtype=pl.String, eager=True)

    def _field(self, name: str, field: Field) -> pl.Series | Numbers:
        if field.kind == "time":
            return self._time(self._times[name], field.optional)
        raw = self._raw(name)
        if isinstance(raw, pl.Series):
            if field.kind in TEXT_KINDS and (raw.dtype == pl.String or raw.dtype.is_integer()):
                return self._texts(name, raw, field)
            if field.kind == "number" and (raw.dtype == pl.String or raw.dtype.is_numeric()):
                return self._number(name, raw, field)
        return self._one_by_one(name, raw if isinstance(raw, list) else raw.to_list(), field)

    def _one_by_one(self, name: str, values: list[object], field: Field) -> pl.Series | Numbers:
        problems: Problems = {}
        column = read_column(values, field, problems)
        self._report(name, values, problems)
        return column.to_series() if isinstance(column, Text) else column

    def _texts(self, name: str, raw: pl.Series, field: Field) -> pl.Series:
        texts = raw.cast(pl.String)
        suspect = raw.is_null() if raw.null_count() and not field.optional else None
        if raw.dtype == pl.String and field.kind != "text" and not _are_plain_keys(raw):
            odd = (raw.str.len_bytes() > MAX_KEY_BYTES) | raw.str.contains(f"{DAMAGED_ID}|{_WHOLE_FLOAT}")
            if odd.any():
                texts = texts.str.replace(_WHOLE_FLOAT, "$1") if self._chunk.delimiter else texts
                odd &= ~raw.str.contains(_WHOLE_FLOAT)
                suspect = odd.fill_null(not field.optional)
        if suspect is not None:
            rows, problems = suspect.arg_true().to_list(), Problems()
            read_column(texts[rows].to_list(), field, problems)
            self._report(name, raw, {rows[place]: problem for place, problem in problems.items()})
        return texts

    def _number(self, name: str, raw: pl.Series, field: Field) -> Numbers:
        column = self._numbers.setdefault(name, NumberColumn(name, self._spec.input.decimal))
        if raw.dtype == pl.String:
            numbers = column.read(raw, self._lines, dot_is_likely=self._chunk.delimiter != ";")
        else:
            numbers = raw.cast(pl.Float64).to_numpy() + 0.0
            if column.mark is None and self._chunk.delimiter and (numbers > np.floor(numbers)).any():
                column.mark = "."
        self._check(name, raw, ~np.isfinite(numbers), field.optional, "expected a finite number")
        return numbers

    def _time(self, time: Time, optional: bool) -> Numbers:
        name, parts = " and ".join(time.fields), [self._raw(name) for name in time.fields]
        raw = (
            parts[0]
            if len(parts) == 1
            else pl.select(pl.concat_str(map(_as_text, parts), separator=" ")).to_series()
        )
        if isinstance(raw, list) or raw.dtype == pl.Boolean:
            problems: Problems = {}
            times = read_times(list(raw), time, optional, problems)
            self._report(name, raw, problems)
            return times
        column = self._dates.setdefault(time.fields, TimeColumn(time))
        times = column.read(raw, self._lines)
        advice = "" if time.format or time.unit else " (the spec can give the time a `format`)"
        self._check(name, raw, np.isnan(times), optional, f"expected {expected_time(column.time)}{advice}")
        return times

    def _labels(self, name: str) -> Numbers:
        raw = self._values[name]
        values = _without_empty(_as_text(raw)) if isinstance(raw, list) else raw
        labels = read_labels(values, self._spec.input)
        self._check(name, values, labels == INVALID, True, EXPECTED_LABEL)
        return labels

    def _check(self, name: str, raw: pl.Series, failed: np.ndarray, optional: bool, expected: str) -> None:
        if failed.any():
            absent = (raw.fill_nan(None) if raw.dtype.is_float() else raw).is_null().to_numpy()
            problems = dict.fromkeys(np.flatnonzero(failed & ~absent).tolist(), expected)
            if not optional:
                problems |= dict.fromkeys(np.flatnonzero(absent).tolist(), MISSING)
            self._report(name, raw, problems)

    def _report(self, name: str, raw: Raw, problems: Problems) -> None:
        if not problems:
            return
        values = raw if isinstance(raw, list) else raw.to_list()
        required = f"{name}: {MISSING}"
        if name not in self._values and name in self._schema:
            required += f", but no row has {self._spec.input.column(name)!r}. {mapping_advice(name)}"
        for row, problem in problems.items():
            if row not in self._reasons:
                self._reasons[row] = (
                    required if problem == MISSING else f"{name}: {problem}{GOT}{values[row]!r:.60}"
                )


def _are_plain_keys(texts: pl.Series) -> bool:
    """A quick test that spares most columns the regular expressions."""
    joined = "".join(texts.str.join())
    return "." not in joined and "+" not in joined and not (texts.str.len_bytes() > MAX_KEY_BYTES).any()


def _without_empty(texts: pl.Series) -> pl.Series:
    empty = texts.str.len_bytes() == 0
    return texts.set(empty.fill_null(False), None) if empty.any() else texts


def _as_text(raw: Raw) -> pl.Series:
    if isinstance(raw, list):
        return pl.Series([None if value is None else str(value) for value in raw], dtype=pl.String)
    return raw.cast(pl.String)
