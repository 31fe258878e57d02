"""Parts of a time, read on the wall clock of its zone."""

import math
from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import lru_cache, partial
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from stream_app.batch.columns import Numbers
from stream_app.errors import SpecError
from stream_app.spec.expressions import kernels
from stream_app.spec.expressions.arithmetic import transcendental
from stream_app.spec.expressions.terms import FUNCTIONS, Term, apply, function, literal

MINUTE_US, HOUR_US, DAY_US = 60e6, 3600e6, 86400e6
_EPOCH = date(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = (date(2, 1, 1) - _EPOCH).days, (date(9990, 1, 1) - _EPOCH).days


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise SpecError(f"{name!r} is not a time zone; write a name such as 'Europe/Paris'") from None


def time_literal(text: Term, zone: str) -> Term:
    try:
        moment = datetime.fromisoformat(text.constant(str))
    except ValueError:
        raise SpecError(f"{text.literal!r} is not a time; write it like '2025-03-10 14:00'") from None
    return literal(round(moment.replace(tzinfo=moment.tzinfo or _zone(zone)).timestamp() * 1e6), "time")


def _for_each(values: Numbers, limit: float, compute: Callable[[int], float]) -> Numbers:
    """Call Python once for each different whole number; days outside the calendar are missing."""
    different, places = np.unique(values, return_inverse=True) if len(values) > 1 else (values, slice(None))
    inside = _FIRST_DAY * limit, _LAST_DAY * limit
    results = [
        compute(int(value)) if inside[0] < value < inside[1] else math.nan for value in different.tolist()
    ]
    return np.array(results, np.float64)[places]


def _local(time: Term) -> Term:
    """Microseconds since 1970 on the wall clock."""
    if time.expect("time").zone == "UTC":
        return time
    zone = _zone(time.zone)

    @lru_cache(4096)
    def offset_us(quarter_hour: int) -> float:  # clocks change on a quarter of an hour
        return (
            datetime.fromtimestamp(quarter_hour * 900, zone).utcoffset() or timedelta()
        ).total_seconds() * 1e6

    return apply("time", lambda us: us + _for_each(np.floor(us / (15 * MINUTE_US)), 96, offset_us), time)


def _cycle(us: Numbers, unit_us: float, period: int, first: int = 0) -> Numbers:
    units = np.floor(us / unit_us) + first
    return units - period * np.floor(units / period)


def _weekday(us: Numbers) -> Numbers:
    return _cycle(us, DAY_US, 7, _EPOCH.weekday())


def _day_angle(us: Numbers) -> Numbers:
    return (us - np.floor(us / DAY_US) * DAY_US) * (math.tau / DAY_US)


def _of_day(kind: str, compute: Callable[[date], float], time: Term) -> Term:
    cached = lru_cache(4096)(lambda day: compute(_EPOCH + timedelta(day)))
    return apply(kind, lambda us: _for_each(np.floor(us / DAY_US), 1, cached), _local(time))


def _of_clock(kind: str, compute: Callable[[Numbers], Numbers], time: Term) -> Term:
    return apply(kind, compute, _local(time))


_CLOCK_PARTS: dict[str, Callable[[Numbers], Numbers]] = {
    "minute": lambda us: _cycle(us, MINUTE_US, 60),
    "hour": lambda us: _cycle(us, HOUR_US, 24),
    "weekday": _weekday,
    "hour_sin": lambda us: transcendental(kernels.SIN, _day_angle(us)),
    "hour_cos": lambda us: transcendental(kernels.COS, _day_angle(us)),
    "weekday_sin": lambda us: transcendental(kernels.SIN, _weekday(us) * (math.tau / 7)),
    "weekday_cos": lambda us: transcendental(kernels.COS, _weekday(us) * (math.tau / 7)),
}
FUNCTIONS |= {name: partial(_of_clock, "number", part) for name, part in _CLOCK_PARTS.items()}
FUNCTIONS |= {
    "is_weekend": partial(_of_clock, "bool", lambda us: np.floor(_weekday(us) / 5)),
    "day": partial(_of_day, "number", lambda day: day.day),
    "month": partial(_of_day, "number", lambda day: day.month),
    "year": partial(_of_day, "number", lambda day: day.year),
}


@function("at_time_zone")
def at_time_zone(time: Term, zone: Term) -> Term:
    return replace(time.expect("time"), zone=_zone(zone.constant(str)).key)


@function("epoch")
def epoch(time: Term) -> Term:
    return apply("number", lambda us: us / 1e6, time.expect("time"))


@function("is_holiday")
def is_holiday(time: Term, country: Term, subdivision: Term | None = None) -> Term:
    import holidays

    try:
        days = holidays.country_holidays(
            country.constant(str), subdivision.constant(str) if subdivision else None
        )
    except NotImplementedError as error:
        raise SpecError(f"{error}; use ISO 3166 codes, as in is_holiday(time, 'US', 'CA')") from None
    return _of_day("bool", lambda day: day in days, time)


@function("days_until")
def days_until(time: Term, first: Term, *others: Term) -> Term:
    """Days to the next of the listed dates, 0 on the day. `12-25` is that day of every year."""
    written = [term.constant(str) for term in (first, *others)]
    try:
        fixed = [date.fromisoformat(text) for text in written if len(text) != 5]
        yearly = [date.fromisoformat(f"2001-{text}") for text in written if len(text) == 5]
    except ValueError as error:
        raise SpecError(f"{error}; write dates like '2025-11-28', or '12-25' for every year") from None

    def wait(day: date) -> float:
        dates = fixed + [each.replace(year=day.year + ahead) for each in yearly for ahead in (0, 1)]
        return min(((each - day).days for each in dates if each >= day), default=math.nan)

    return _of_day("number", wait, time)
