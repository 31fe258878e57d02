"""Turning the values that many records hold for one field into a column.

A column whose values are all plainly right is converted at once. Any other goes value by value.
"""

import math
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import UNSET

from stream_app.columns import Column, Numbers, Text
from stream_app.messages import values as rules
from stream_app.messages.times import expected_time, times_from_numbers, times_from_text
from stream_app.spec import Field, Time

MISSING = "expected a value, as the field is required"
Problems = dict[int, str]  # by row: what was expected

FEW = 8  # below this many values, a loop in Python is quicker than calls to NumPy

_NUMBER_TYPES = frozenset([float, int])
_TEXT_RULES = {"id": rules.id_of, "category": rules.category_of, "text": rules.text_of}


def read_column(values: list[Any], field: Field, problems: Problems) -> Column:
    """A column of any kind but `time`. Rows with a problem are missing in it."""
    if field.kind == "number" and (numbers := _plain_numbers(values)) is not None:
        return numbers
    if field.kind not in _TEXT_RULES:
        rule = rules.number_of if field.kind == "number" else rules.bool_of
        return np.array(_each(values, rule, field.optional, problems), np.float64)
    if values and type(values[0]) is int and set(map(type, values)) == {int}:
        with suppress(ValueError):  # Python refuses to write thousands of digits
            values = list(map(str, values))
    joined = _plain_texts(values)
    if joined is not None and "+" not in joined and max(map(len, values)) <= rules.MAX_KEY_BYTES:
        return Text(values)
    return Text(_each(values, _TEXT_RULES[field.kind], field.optional, problems))


def read_times(values: list[Any], time: Time, optional: bool, problems: Problems) -> Numbers:
    moments = values
    if _plain_texts(values) is not None:
        times = times_from_text(values, time)
    elif (numbers := _plain_numbers(values)) is not None:
        times = times_from_numbers(numbers, time)
    else:
        moments = _each(values, rules.moment_of, optional, problems)
        times = times_from_numbers(np.array([m if type(m) is float else np.nan for m in moments]), time)
        if rows := [row for row, moment in enumerate(moments) if type(moment) is str]:
            times[rows] = times_from_text([moments[row] for row in rows], time)
    for row in np.isnan(times).nonzero()[0].tolist():
        if moments[row] is not None or problems.get(row, MISSING) != MISSING:
            problems[row] = f"expected {expected_time(time)}"
    return times


def _plain_numbers(values: list[Any]) -> Numbers | None:
    """The column, if every value is a finite number."""
    try:
        if not (_NUMBER_TYPES.issuperset(map(type, values)) and math.isfinite(sum(values, 0.0))):
            return None
    except OverflowError:
        return None
    if len(values) < FEW:
        return np.array([value + 0.0 for value in values])
    return np.frombuffer(struct.pack(f"{len(values)}d", *values)) + 0.0


def _plain_texts(values: list[Any]) -> str | None:
    """The values joined, if there are some and each is ASCII text that is not empty."""
    if set(map(type, values)) == {str} and all(values) and (joined := "".join(values)).isascii():
        return joined
    return None


def _each(values: list[Any], rule: Callable[[Any], Any], optional: bool, problems: Problems) -> list[Any]:
    results: list[Any] = [None] * len(values)
    for row, value in enumerate(values):
        if value if type(value) is str else not (value is None or value is UNSET or _is_absent(value)):
            try:
                results[row] = rule(value)
            except ValueError as error:
                problems[row] = str(error)
        elif not optional:
            problems[row] = MISSING
    return results


def _is_absent(value: Any) -> bool:
    """NaN, NaT and pandas' NA, which JSON cannot hold but the rows of a data frame do."""
    same = value == value
    if same is True or same is np.True_:
        return isinstance(value, str) and not value
    return same is False or same is np.False_ or same is value
