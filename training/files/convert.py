"""From the chunks of a file to events of the spec's types, and a reason for each row that is not one.

The rules are those of `stream_app.values`. All that a file adds is evidence: its values may show a decimal
mark or a date format that the spec leaves open.
"""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from hitherto.training.files.conventions import Conventions, decimal_mark, refuse_stray_dots
from hitherto.training.files.dates import date_format
from hitherto.training.files.order import ORDER
from hitherto.training.files.series import nulls, read_series, tidy
from hitherto.training.files.tables import Chunk, Column, Raw, Wanted, mapping_advice, typed
from stream_app.batch.columns import AT, LABEL, LABEL_TIME, UNTIMED, Columns, Text, missing, without
from stream_app.spec import FRAUDS, TRANSACTIONS, Role, Spec
from stream_app.values.events import ADDRESSEE, EventReader
from stream_app.values.rule import MISSING, FieldRule, Invalid, Problems

FILE, LINE = "_file", "_line"  # where a row came from: an index into the tables, and its line there
_PAID = "_paid"
_NAMED_VALUES = 8


class Converter(EventReader):
    """Converts the chunks of one file, and notes the conventions that the file turns out to follow."""

    def __init__(
        self,
        spec: Spec,
        stream: str,
        conventions: Conventions,
        as_messages: bool = False,
        inline: bool = False,
    ) -> None:
        """`as_messages` takes no evidence, so that each row is read as the worker would read it.

        A follow-up is `inline` if it is columns of the transactions' own rows, which need not all have one.
        """
        events, own = spec.events, stream == TRANSACTIONS
        times = {ORDER: (events.received, as_messages), LABEL_TIME: (events.label_time, True)}
        chosen = {target: (time, optional) for target, (time, optional) in times.items() if own and time}
        chosen |= {_PAID: (events.time, True)} if inline else {}
        super().__init__(
            spec, stream, chosen, label=own, chooser=spec.stream[TRANSACTIONS] if inline else None
        )
        self._inline = inline
        self.passed: Counter[str] = (
            Counter()
        )  # rows that are not the stream's, by the first field that says so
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
        timing = self.stream.time.fields if self.stream.time and not self.stream.delay else ()
        if self.stream.role is Role.FOLLOW_UP and self.stream.name != FRAUDS:
            columns |= {name: columns[name]._replace(required=True) for name in timing}
        columns |= {name: Column(self.names.sources[name]) for name in self.tests if name not in columns}
        columns |= {name: columns[name]._replace(numeric=False) for name in self.tests}
        columns |= {ADDRESSEE: Column(ADDRESSEE, required=False)} if ADDRESSEE in self.names.sources else {}
        return Wanted(columns, self.names, self._chooser.changes)

    def convert(self, chunk: Chunk) -> tuple[Columns, list[tuple[int, str]]]:
        """The valid rows, and the line and first problem of each of the others that are this stream's."""
        self._chunk, self._lines, lines = chunk, pl.Series(chunk.lines), chunk.lines
        found = {n: raw if chunk.delimiter else tidy(raw, self._missing) for n, raw in chunk.columns.items()}
        chosen, unclear = self.select(found, len(lines))
        unreadable = chunk.unreadable + [(int(lines[row]), why) for row, (why, _) in unclear.items()]
        if chosen is not None and len(chosen) < len(lines):
            self._count_passed(found, np.delete(np.arange(len(lines)), [*chosen.tolist(), *unclear]))
            found = {name: _rows_of(raw, chosen) for name, raw in found.items()}
            self._lines = pl.Series(lines := lines[chosen])
        columns, invalid = self.read(found, len(lines))
        if LABEL in columns and self.rules[LABEL].name not in found:
            del columns[LABEL]
        if (received := columns.get(ORDER)) is not None:
            columns[ORDER] = np.where(np.isnan(received), columns[AT], received)
        columns |= {ORDER: columns.get(ORDER, columns[AT]), LINE: lines.astype(np.float64)}
        left_out = {*invalid, *self._without_follow_up(columns, invalid)} if self._inline else invalid
        columns = without(columns, list(left_out))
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
        reasons = [(int(lines[row]), why + advice.get(why, "")) for row, (why, _) in invalid.items()]
        return columns, sorted(reasons + ([] if self._inline else unreadable))

    def _count_passed(self, found: dict[str, Raw], rows: np.ndarray) -> None:
        name = next(
            (name for name, rule in self.tests.items() if rule.kind == "category" and name in found), ""
        )
        values = Counter(map(str, _rows_of(found[name], rows))) if name else Counter[str]()
        for value, count in values.most_common(_NAMED_VALUES):
            self.passed[f"with {name} {value!r:.40}"] += count
            rows = rows[count:]
        self.passed["others"] += len(rows)

    def _without_follow_up(self, columns: Columns, invalid: Invalid) -> list[int]:
        """Rows whose columns for it are blank. They are not invalid. The others get their ORDER."""
        paid, untimed = columns.pop(_PAID), columns[AT] == UNTIMED
        assumed = self._spec.effective_time(self.stream.name, paid)
        columns[ORDER] = np.where(untimed & ~np.isnan(assumed), assumed, columns[AT])
        blanks = [missing(columns[name]) for name in self.stream.fields if name != self.stream.id]
        rows = np.flatnonzero(np.all([untimed, *blanks], axis=0)).tolist()
        for row in rows:
            if invalid.get(row, ("", ""))[1] == "missing_field":
                del invalid[row]
        return rows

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


def _rows_of(raw: Raw, rows: np.ndarray) -> Raw:
    return raw.gather(rows) if isinstance(raw, pl.Series) else [raw[row] for row in rows.tolist()]
