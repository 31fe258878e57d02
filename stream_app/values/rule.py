"""Turning the values that many records hold for one field into a column.

Values that are all plainly right are converted at once. Any others go one by one, to the same results.
"""

import math
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import UNSET

from stream_app.batch.columns import Column, Numbers, Text
from stream_app.spec import TEXT_KINDS, Time
from stream_app.values import scalars
from stream_app.values.names import Rivals
from stream_app.values.numbers import number_of
from stream_app.values.scalars import MAX_KEY_BYTES, WHOLE_FLOAT, Missing
from stream_app.values.times import expected_time, times_from_numbers, times_from_text

MISSING = "expected a value, as the field is required"
Problems = dict[int, str]  # by row: what was expected
Invalid = dict[int, tuple[str, str]]  # by row: the reason and the cause of its first problem

FEW = 8  # below this many values, a loop in Python is quicker than calls to NumPy

_NUMBER_TYPES = frozenset([float, int])
_ABSENT_TYPES = frozenset([type(None), type(UNSET)])
_SCALARS = {"id": scalars.id_of, "category": scalars.key_of, "text": scalars.text_of, "bool": scalars.bool_of}
_ODD_KEY = re.compile(rf"\0(?:{WHOLE_FLOAT}\0|[0-9.,]+[Ee]\+)")


@dataclass(eq=False)
class FieldRule:
    """How one field is read. Its kind is a field type, or `label`."""

    name: str
    kind: str
    optional: bool
    missing: Missing
    mark: str | None = None  # a number's decimal mark
    time: Time | None = None  # what the spec says of a time
    format: str | None = None  # what files showed of a time that is not ISO 8601
    label_of: Callable[[Any], float] | None = None

    @property
    def expected_time(self) -> str:
        assert self.time
        return f"expected {expected_time(self.time, self.format)}"

    def read(self, values: list[Any], problems: Problems) -> Column:
        """Rows with a problem are missing in the result."""
        types = set(map(type, values))
        if (column := self._plain(values, types)) is not None:
            return column
        if self.optional and types & _ABSENT_TYPES and (column := self._gapped(values, types)) is not None:
            return column
        if self.time:
            return self._times(values, self.time, problems)
        results = self._each(values, self.label_of or _SCALARS.get(self.kind, self._number), problems)
        return Text(results) if self.kind in TEXT_KINDS else np.array(results, np.float64)

    def _plain(self, values: list[Any], types: set[type]) -> Column | None:
        if self.kind in TEXT_KINDS:
            if types == {int}:
                with suppress(ValueError):  # Python refuses to write thousands of digits
                    values, types = list(map(str, values)), {str}
            return Text(values) if types == {str} and self._are_plain_texts(values) else None
        if self.kind == "number":
            is_plain = types <= _NUMBER_TYPES and (numbers := _finite(values)) is not None
            has_missing = is_plain and self.missing.numbers and not self.missing.numbers.isdisjoint(values)
            return numbers if is_plain and not has_missing else None
        if self.kind == "bool":
            return np.array(values, np.float64) if types <= {bool} else None
        if not self.time or (self.missing.has_digits and not self.missing.words.isdisjoint(map(str, values))):
            return None
        if types == {str} and "".join(values).isascii():
            times = times_from_text(values, self.time, self.format)
        elif types <= _NUMBER_TYPES and (numbers := _finite(values)) is not None:
            times = times_from_numbers(numbers, self.time)
        else:
            return None
        return None if np.isnan(times).any() else times

    def _gapped(self, values: list[Any], types: set[type]) -> Column | None:
        """The column, if it is plain but for absent values."""
        rows = [row for row, value in enumerate(values) if value is not None and value is not UNSET]
        plain = self._plain([values[row] for row in rows], types - _ABSENT_TYPES)
        if isinstance(plain, Text):
            return Text(list(map(dict(zip(rows, plain.to_list(), strict=True)).get, range(len(values)))))
        if plain is None:
            return None
        numbers = np.full(len(values), np.nan)
        numbers[rows] = plain
        return numbers

    def _are_plain_texts(self, texts: list[str]) -> bool:
        joined = "\0".join(texts)
        return (
            self.missing.words.isdisjoint(texts)
            and (joined.isascii() or not re.search("[\ud800-\udfff]", joined))
            and (len(joined) <= MAX_KEY_BYTES // 4 or max(map(len, texts)) <= MAX_KEY_BYTES // 4)
            and not (("." in joined or "+" in joined) and _ODD_KEY.search(f"\0{joined}\0"))
            and not (has_blanks(joined) and list(map(str.strip, texts)) != texts)
        )

    def _number(self, value: object) -> float | None:
        number = number_of(value, self.mark)
        return None if number in self.missing.numbers else number

    def _times(self, values: list[Any], time: Time, problems: Problems) -> Numbers:
        moments = self._each(values, scalars.moment_of, problems)
        times = times_from_numbers(np.array([m if type(m) is float else np.nan for m in moments]), time)
        if rows := [row for row, moment in enumerate(moments) if type(moment) is str]:
            times[rows] = times_from_text([moments[row] for row in rows], time, self.format)
        for row in np.isnan(times).nonzero()[0].tolist():
            if moments[row] is not None or problems.get(row, MISSING) not in (MISSING, Rivals.PROBLEM):
                problems[row] = self.expected_time
        return times

    def _each(self, values: list[Any], rule: Callable[[Any], Any], problems: Problems) -> list[Any]:
        results: list[Any] = [None] * len(values)
        present, words = self.missing.present, self.missing.words
        for row, raw in enumerate(values):
            try:
                if (value := present(raw)) is not None and (result := rule(value)) not in words:
                    results[row] = result
                if results[row] is None and not self.optional:
                    problems[row] = MISSING
            except (ValueError, OverflowError) as error:
                problems[row] = Rivals.PROBLEM if isinstance(raw, Rivals) else str(error)
        return results


def has_blanks(text: str) -> bool:
    return " " in text or "\t" in text or "\r" in text or "\n" in text


def _finite(values: list[Any]) -> Numbers | None:
    try:
        if not math.isfinite(sum(values, 0.0)):
            return None
    except OverflowError:
        return None
    if len(values) < FEW:
        return np.array([value + 0.0 for value in values])
    return np.frombuffer(struct.pack(f"{len(values)}d", *values)) + 0.0
