"""From the chunks of a file to events of the spec's types, and a reason for each row that is not one.

The rules are those of `stream_app.values`. All that a file adds is evidence: its values may show a decimal
mark or a date format that the spec leaves open.
"""

from typing import Any

import numpy as np
import polars as pl

from hitherto.training.files.conventions import Conventions, decimal_mark, refuse_stray_dots
from hitherto.training.files.dates import date_format
from hitherto.training.files.order import ORDER
from hitherto.training.files.series import nulls, read_series, tidy
from hitherto.training.files.tables import Chunk, Column, Raw, Wanted, mapping_advice, typed
from stream_app.batch.columns import LABEL, LABEL_TIME, TIME, Columns, Text, take
from stream_app.spec import TRANSACTIONS, Spec
from stream_app.values.events import EventReader
from stream_app.values.rule import MISSING, FieldRule, Problems

FILE, LINE = "_file", "_line"  # where a row came from: an index into the tables, and its line there


class Converter(EventReader):
    """Converts the chunks of one file, and notes the conventions that the file turns out to follow."""

    def __init__(self, spec: Spec, stream: str, conventions: Conventions, as_messages: bool = False) -> None:
        """`as_messages` takes no evidence, so that each row is read as the worker would read it."""
        events, own = spec.events, stream == TRANSACTIONS
        times = {ORDER: (events.received, as_messages), LABEL_TIME: (events.label_time, True)}
        chosen = {target: (time, optional) for target, (time, optional) in times.items() if own and time}
        super().__init__(spec, stream, chosen, label=own)
        self._stream, self._conventions, self._as_messages = stream, conventions, as_messages
        rules = [] if as_messages else list(self.rules.values())
        self._open_marks = {rule.name for rule in rules if rule.kind == "number" and not rule.mark}
        self._open_times = [r for r in rules if r.time and not (r.format or r.time.format or r.time.unit)]

    @property
    def wanted(self) -> Wanted:
        columns: dict[str, Column] = {}
        for target, rule in self.rules.items():
            is_number = rule.kind == "number" and rule.mark != ","
            numeric = is_number or rule.kind == "label" or bool(rule.time and rule.time.unit)
            for name in self.parts[target]:
                other = columns.get(name, Column(name, required=False, numeric=True))
                required = other.required or not rule.optional
                columns[name] = Column(self.names.sources[name], required, other.numeric and numeric)
        return Wanted(columns, self.names)

    def convert(self, chunk: Chunk) -> tuple[Columns, list[tuple[int, str]]]:
        """The valid rows, and the line and first problem of each of the others."""
        self._chunk, self._lines = chunk, pl.Series(chunk.lines)
        found = {n: raw if chunk.delimiter else tidy(raw, self._missing) for n, raw in chunk.columns.items()}
        columns, invalid = self.read(found, len(chunk.lines))
        if LABEL in columns and self.rules[LABEL].name not in found:
            del columns[LABEL]
        if (received := columns.get(ORDER)) is not None:
            columns[ORDER] = np.where(np.isnan(received), columns[TIME], received)
        columns |= {ORDER: columns.get(ORDER, columns[TIME]), LINE: chunk.lines.astype(np.float64)}
        if invalid:
            columns = take(columns, np.delete(np.arange(len(chunk.lines)), list(invalid)))
        for name, spellings in self.names.met.items():
            for spelling in spellings:
                self._conventions.add(
                    self._stream, "columns", name, spelling, spelling != self.names.sources[name]
                )
        advice = {
            f"{name}: {MISSING}": f", but no row has {source!r}. {mapping_advice(name)}"
            for name, source in self.names.sources.items()
            if name not in found
        }
        reasons = [(int(chunk.lines[row]), why + advice.get(why, "")) for row, (why, _) in invalid.items()]
        return columns, sorted(reasons + chunk.unreadable)

    def _column(self, rule: FieldRule, raw: Raw | None, size: int, problems: Problems) -> Any:
        raw = nulls(size) if raw is None else raw
        if rule.kind == "number" and rule.name in self._open_marks:
            self._settle_mark(rule, self._evidence(raw))
        elif rule in self._open_times:
            self._settle_format(rule, self._evidence(raw))
        if rule.kind == "number" and rule.mark == "," and not self._as_messages:
            refuse_stray_dots(rule.name, self._evidence(raw), self._lines)
        return rule.read(raw, problems) if isinstance(raw, list) else read_series(rule, raw, problems)

    def _quote(self, raw: Raw, row: int) -> str:
        if isinstance(raw, pl.Series) and raw.dtype in (pl.Date, pl.Datetime):  # Python cannot hold them all
            return str(np.datetime64(raw.to_physical()[row], getattr(raw.dtype, "time_unit", "D")))
        return super()._quote(raw, row)

    def _join(self, parts: list[Text], whole: Text | None) -> pl.Series:
        joined = pl.concat_str([part.to_series() for part in parts], separator=" ")
        return pl.select(joined if whole is None else pl.coalesce(whole.to_series(), joined)).to_series()

    def _evidence(self, raw: Raw) -> pl.Series:
        """Of values of several types, the text."""
        if isinstance(raw, list):
            raw = tidy(typed([value if type(value) is str else None for value in raw]), self._missing)
        return raw if isinstance(raw, pl.Series) else nulls(len(raw))

    def _settle_mark(self, rule: FieldRule, cells: pl.Series) -> None:
        needed = self._chunk.delimiter == ";"
        if cells.dtype == pl.String:
            rule.mark = rule.mark or decimal_mark(rule.name, cells, self._lines, dot_is_likely=not needed)
            needed = needed or rule.mark == "," or cells.str.contains(",", literal=True).any()
        elif not rule.mark and self._chunk.delimiter and (cells > cells.floor()).any():
            rule.mark = "."
        if rule.mark:
            self._conventions.add(self._stream, "decimals", rule.name, rule.mark, needed)

    def _settle_format(self, rule: FieldRule, values: pl.Series) -> None:
        if rule.time and values.null_count() < len(values):
            self._open_times.remove(rule)
            rule.format = date_format(rule.time, values, self._lines)
            if rule.format:
                self._conventions.add(self._stream, "formats", " ".join(rule.time.fields), rule.format)
