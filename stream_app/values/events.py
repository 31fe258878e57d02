"""From the raw values of records to the columns of a stream, and a reason for each record that is invalid."""

import reprlib
from collections.abc import Mapping
from typing import Any

from stream_app.batch.columns import LABEL, TIME, Column, Columns, Text
from stream_app.spec import Spec, Time
from stream_app.values.names import Names
from stream_app.values.rule import MISSING, FieldRule, Problems
from stream_app.values.scalars import LabelWords, Missing
from stream_app.values.times import time_rule

GOT = ", got "  # what follows this in a reason is particular to the record
Invalid = dict[int, tuple[str, str]]  # by row: the reason and the cause of its first problem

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
    ) -> None:
        """`times` are further columns to make, each with whether it is optional."""
        settings, resolved = spec.input, spec.resolved_for(stream)
        self._missing = missing = Missing(settings.missing)

        def clock(time: Time, optional: bool) -> FieldRule:
            whole = " ".join(time.fields)
            name = " and ".join(time.fields)
            return FieldRule(name, "time", optional, missing, time=time, format=resolved.formats.get(whole))

        self.rules = {TIME: clock(spec.time_of(stream), False)}
        self.rules |= {target: clock(*time) for target, time in (times or {}).items()}
        self._same_as_time = []
        for name, field in spec.schema(stream).items():
            if field.kind != "time":
                mark = settings.decimal or resolved.decimals.get(name)
                self.rules[name] = FieldRule(name, field.kind, field.optional, missing, mark)
            elif (name,) == spec.time_of(stream).fields:
                self._same_as_time.append(name)
            else:
                self.rules[name] = clock(time_rule(spec, stream, name), field.optional)
        if label and spec.events.label:
            self.rules[LABEL] = FieldRule(
                spec.events.label, "label", True, missing, label_of=LabelWords(settings)
            )
        self._order = list(spec.schema(stream) | self.rules)

        self.parts = {target: r.time.fields if r.time else (r.name,) for target, r in self.rules.items()}
        sources = {name: settings.column(name) for parts in self.parts.values() for name in parts}
        wholes = {" ".join(parts): " ".join(parts) for parts in self.parts.values() if len(parts) > 1}
        self.names = Names(wholes | sources, resolved.columns, exact=wholes)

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
        return {name: columns[name] for name in self._order}, invalid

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
