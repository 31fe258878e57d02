"""From the raw values of records to the columns of a stream, and a reason for each record that is invalid."""

import reprlib
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from stream_app.batch.columns import AT, LABEL, STREAM, TIME, Column, Columns, Text
from stream_app.spec import FRAUDS, EventStream, Role, Spec, Time
from stream_app.values.follow_ups import known_times, set_times
from stream_app.values.names import Names
from stream_app.values.rule import MISSING, FieldRule, Invalid, Problems
from stream_app.values.scalars import LabelWords, Missing
from stream_app.values.times import time_rule

GOT = ", got "  # what follows this in a reason is particular to the record
ADDRESSEE = "hitherto_stream"  # a record that names its stream under this key need not meet `where`

quote = reprlib.Repr()
quote.maxstring = quote.maxother = 40
quote.maxlevel, quote.maxlist, quote.maxdict = 1, 3, 1


class EventReader:
    """Has a rule for each column that it makes, and the names to look for."""

    def __init__(
        self,
        spec: Spec,
        stream: str,
        times: Mapping[str, tuple[Time, bool]] | None = None,
        label: bool = False,
        chooser: EventStream | None = None,
        timed: bool = True,
    ) -> None:
        """`times` are further columns to make, each with whether it is optional.

        `chooser` is the stream whose records are read, if this one is only some of their columns.
        Unless `timed`, a follow-up is valid although nothing says when it became known.
        """
        self._spec, self.stream, self._timed = spec, spec.stream[stream], timed
        self._missing, self._resolved = Missing(spec.input.missing), spec.resolved_for(stream)
        follows = self.stream.role is Role.FOLLOW_UP
        by_id = follows and bool(self.stream.id)

        self.rules: dict[str, FieldRule] = {}
        if not follows or stream == FRAUDS:
            self.rules[TIME] = self._clock(spec.time_of(stream), by_id)
        times = {**(times or {}), **{name: (time, True) for name, time in known_times(spec, stream).items()}}
        self.rules |= {target: self._clock(*time) for target, time in times.items()}
        self._same_as_time = []
        for name, field in self.stream.fields.items():
            if field.kind == "time" and TIME in self.rules and (name,) == spec.time_of(stream).fields:
                self._same_as_time.append(name)
            else:
                repeated = by_id and stream == FRAUDS and name != self.stream.id
                self.rules[name] = self._rule(name, field.kind, field.optional or repeated)
        if (label or stream == FRAUDS) and spec.events.label:
            words = LabelWords(spec.input)
            meaning = words.settled if stream == FRAUDS else words
            self.rules[LABEL] = FieldRule(spec.events.label, "label", True, self._missing, label_of=meaning)
        self._order = list(self.stream.fields | self.rules)

        self._chooser = chooser = chooser or self.stream
        self.tests = {name: self._rule(name, field.kind, True) for name, field in chooser.tested.items()}
        selects = bool(chooser.where or chooser.changes)
        self._addressee = FieldRule(ADDRESSEE, "text", True, self._missing) if selects else None

        self.parts = {target: r.time.fields if r.time else (r.name,) for target, r in self.rules.items()}
        read = [*chain(*self.parts.values()), *self.tests]
        sources = {name: self.stream.columns.get(name, spec.input.column(name)) for name in read}
        exact = [" ".join(parts) for parts in self.parts.values() if len(parts) > 1] + [ADDRESSEE] * selects
        self.names = Names(
            dict(zip(exact, exact, strict=True)) | sources, self._resolved.columns, exact=exact
        )

    def select(self, found: Mapping[str, Any], size: int) -> tuple[np.ndarray | None, Invalid]:
        """The rows that are this stream's, or None for all; and those of which that cannot be told."""
        if not self._addressee:
            return None, {}
        invalid: Invalid = {}
        chosen = np.ones(size, bool)
        if where := self._chooser.where:
            tested = {n: self._checked(rule, found.get(n), size, invalid) for n, rule in self.tests.items()}
            chosen = where.evaluate(tested) == 1
            chosen[list(invalid)] = False
        if ADDRESSEE in found:
            named: Any = self._checked(self._addressee, found[ADDRESSEE], size, {})
            ours = (named.keys == Text([self._chooser.name]).keys).all(axis=1)
            chosen = np.where(named.missing, chosen, ours)
            invalid = {row: problem for row, problem in invalid.items() if named.missing[row]}
        return np.flatnonzero(chosen), invalid

    def read(self, found: Mapping[str, Any], size: int) -> tuple[Columns, Invalid]:
        """`found` has the values under each of the names, but for those that no record holds."""
        columns: Columns = {}
        invalid: Invalid = {}
        for target, rule in self.rules.items():
            parts = self.parts[target]
            raw = found.get(parts[0]) if len(parts) == 1 else self._joined(parts, found, size, invalid)
            columns[target] = self._checked(rule, raw, size, invalid)
        for name in self._same_as_time:
            columns[name] = columns[TIME]
        columns = {name: columns[name] for name in self._order}
        if self.stream.role is Role.FOLLOW_UP:
            set_times(self._spec, self.stream, columns, invalid, self._timed)
        return {AT: columns[TIME]} | columns | {STREAM: np.full(size, float(self.stream.number))}, invalid

    def _clock(self, time: Time, optional: bool) -> FieldRule:
        written = self._resolved.formats.get(" ".join(time.fields))
        return FieldRule(
            " and ".join(time.fields), "time", optional, self._missing, time=time, format=written
        )

    def _rule(self, name: str, kind: str, optional: bool) -> FieldRule:
        if kind == "time":
            return self._clock(time_rule(self._spec, self.stream.name, name), optional)
        mark = self._spec.input.decimal or self._resolved.decimals.get(name)
        return FieldRule(name, kind, optional, self._missing, mark)

    def _column(self, rule: FieldRule, raw: Any, size: int, problems: Problems) -> Column:
        return rule.read([None] * size if raw is None else raw, problems)

    def _quote(self, raw: Any, row: int) -> str:
        return quote.repr(raw[row])

    def _join(self, parts: list[Text], whole: Text | None) -> Any:
        rows = zip(*(part.to_list() for part in parts), strict=True)
        joined = [None if None in row else " ".join(row) for row in rows]
        return joined if whole is None else [a or b for a, b in zip(whole.to_list(), joined, strict=True)]

    def _joined(self, parts: tuple[str, ...], found: Mapping[str, Any], size: int, invalid: Invalid) -> Any:
        """A time that is split over fields may also come whole, under their names joined by spaces."""

        def text(name: str) -> Any:
            return self._checked(FieldRule(name, "text", True, self._missing), found.get(name), size, invalid)

        whole = " ".join(parts)
        return self._join(list(map(text, parts)), text(whole) if whole in found else None)

    def _checked(self, rule: FieldRule, raw: Any, size: int, invalid: Invalid) -> Column:
        problems: Problems = {}
        column = self._column(rule, raw, size, problems)
        for row, problem in problems.items():
            if problem == MISSING:
                invalid.setdefault(row, (f"{rule.name}: {problem}", "missing_field"))
            elif row not in invalid:
                invalid[row] = f"{rule.name}: {problem}{GOT}{self._quote(raw, row)}", "bad_value"
        return column
