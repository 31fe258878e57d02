"""Times as people write them: `31/01/2024 9:05`, `Jan 31, 2024`, or over several columns."""

from itertools import product

import numpy as np
import polars as pl

from stream_app.errors import InputError
from stream_app.spec import Time
from stream_app.values.times import times_from_format, times_from_text

_DATES = [order.replace(" ", mark) for order in ("%d %m %Y", "%m %d %Y", "%Y %m %d") for mark in "/-. "]
_DATES += ["%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y", "%d %B %Y", "%B %d, %Y"]
_CLOCKS = [
    "",
    " %H:%M",
    " %H:%M:%S",
    " %H:%M:%S%.f",
    " %I:%M %p",
    " %I:%M:%S %p",
    "T%H:%M:%S",
    " %H %M",
    " %H %M %S",
]
_SAMPLE = 100

# Read as epoch seconds, these would be a day in 1970; it is far likelier that they are something else.
SERIAL_DAYS, _DIGIT_DATES = (25_569, 73_051), (19_700_101, 21_001_231)


def date_format(time: Time, values: pl.Series, lines: pl.Series) -> str | None:
    """The only format that fits a column of which the spec says nothing, unless it is ISO 8601 or epoch."""
    if not (values.dtype == pl.String or values.dtype.is_numeric()) or values.null_count() == len(values):
        return None
    first = values.is_not_null().arg_true()[0]
    start = f"line {lines[first]}: {' and '.join(time.fields)} {str(values[first])[:40]!r}"
    present = values.drop_nulls()
    sample = sample_of(present)
    numbers = sample.cast(pl.Float64, strict=False).drop_nulls()
    if len(numbers) and numbers.is_between(*SERIAL_DAYS).all():
        raise InputError(
            f"{start} looks like a spreadsheet's serial date; format the column as dates before saving, "
            f"or if it counts from 1970, give the time a unit: {_line(time, 'unit', '1s')}"
        )
    if len(numbers) and numbers.is_between(*_DIGIT_DATES).all():
        raise InputError(
            f"{start} could be a date or epoch seconds; say which in the spec: "
            f"{_line(time, 'format', '%Y%m%d')} or {_line(time, 'unit', '1s')}"
        )
    if values.dtype != pl.String or np.isnan(times_from_text(sample, time)).mean() <= 0.5:
        return None
    formats = formats_that_fit(present)
    if len(formats) > 1:
        choices = " or ".join(_line(time, "format", format) for format in formats[:2])
        raise InputError(f"{start} could be day-first or month-first; say which in the spec: {choices}")
    return next(iter(formats), None)


def _line(time: Time, key: str, value: str) -> str:
    field = str(time.field if len(time.fields) > 1 else repr(time.field)).replace("'", '"')
    return f'`time = {{ field = {field}, {key} = "{value}" }}`'


def sample_of(values: pl.Series) -> pl.Series:
    return values.gather_every(max(len(values) // _SAMPLE, 1))


def formats_that_fit(values: pl.Series) -> list[str]:
    """The formats that read the most values, one for each different reading."""
    sample = sample_of(values)
    candidates = [date + clock for date, clock in product(_DATES, _CLOCKS)]
    candidates = [format for format in candidates if _read(sample, format).count() > len(sample) / 2]
    readings = {format: _read(values, format) for format in candidates}
    most = max((reading.count() for reading in readings.values()), default=0)
    formats: list[str] = []
    for format, reading in readings.items():
        if reading.count() == most and not any(reading.equals(readings[other]) for other in formats):
            formats.append(format)
    return formats


def _read(values: pl.Series, format: str) -> pl.Series:
    return pl.Series(times_from_format(values, format), nan_to_null=True)
