"""The rules for times. Results are epoch microseconds, NaN where invalid."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from stream_app.spec import Spec, Time
from stream_app.values.iso import read_iso

_YEAR_1, _YEAR_10000 = -62_135_596_800e6, 253_402_300_800e6
# 1e11 seconds is the year 5138 and 1e11 milliseconds is 1973, so the size of a number tells its unit.
_MAGNITUDES = np.array([1e11, 1e14, 1e17])
_MICROSECONDS = np.array([1e6, 1e3, 1.0, 1e-3])
_ISO_WITH_T = r"^\d{4}-?\d\d-?\d\dT"
_YEAR_1000 = -30_610_224_000e6
_TICKS = {"us": 1.0, "ms": 1e3, None: 86_400e6}  # a date counts days


def time_rule(spec: Spec, stream: str, name: str) -> Time:
    """How a field of kind `time` is written: as the spec says of it, or else in the zone of its stream."""
    own = spec.time_of(stream)
    for time in (own, spec.events.received):
        if time and time.fields == (name,):
            return time
    return Time(name, zone=own.zone)


def expected_time(time: Time, found: str | None = None) -> str:
    """What a reason says that a time should have been."""
    exists = f" that exists in {time.zone}" if _is_zoned(time.zone) else ""
    if format := time.format or found:
        return f"a time in the format {format!r}{exists}"
    if time.unit:
        return "a number of the spec's time units"
    return (
        f"an ISO 8601 time or epoch seconds or milliseconds{exists} (the spec can give the time a `format`)"
    )


def times_from_timestamps(values: pl.Series, time: Time) -> np.ndarray:
    """Polars' dates and datetimes. Digits past microseconds are dropped."""
    unit, ticks = getattr(values.dtype, "time_unit", None), values.to_physical()
    times = _in_calendar(
        _microseconds(ticks // 1000) if unit == "ns" else _microseconds(ticks) * _TICKS[unit]
    )
    return times if getattr(values.dtype, "time_zone", None) else _in_calendar(localize(times, time.zone))


def times_from_numbers(numbers: np.ndarray, time: Time) -> np.ndarray:
    """Counts of the spec's unit since 1970; without one, epoch seconds, ms, µs or ns by their size."""
    if time.format:
        digits = pl.Series(np.where(numbers == np.rint(numbers), numbers, np.nan)).cast(int, strict=False)
        return times_from_text(digits.cast(str), time)
    unit = time.unit.us if time.unit else _MICROSECONDS[_MAGNITUDES.searchsorted(np.abs(numbers), "right")]
    return _in_calendar(np.rint(np.maximum(np.minimum(numbers, 1e30), -1e30) * unit) + 0.0)


def times_from_text(
    values: pl.Series | Sequence[str | None], time: Time, found: str | None = None
) -> np.ndarray:
    """Text in the spec's format; or else ISO 8601, a number, or the format that was `found` in files.

    ISO 8601 with its `T` cannot be mistaken, so it is understood even where the spec names a format.
    """
    if time.format:
        series = pl.Series(values, dtype=pl.String)
        times = times_from_format(series, time.format, time.zone)
        rest = np.flatnonzero(np.isnan(times) & series.str.contains(_ISO_WITH_T).fill_null(False).to_numpy())
        if len(rest):
            times[rest] = _from_iso(series[rest], time.zone)[0]
        return _in_calendar(times)
    times, failures = _from_iso(values, time.zone)
    if failures:
        rest = np.flatnonzero(np.isnan(times))
        texts = values[rest] if isinstance(values, pl.Series) else [values[row] for row in map(int, rest)]
        series = pl.Series(texts, dtype=pl.String)
        counted = times_from_numbers(series.cast(pl.Float64, strict=False).to_numpy(), time)
        times[rest] = np.fmax(counted, times_from_format(series, found, time.zone)) if found else counted
    return _in_calendar(times)


def times_from_format(texts: pl.Series, format: str, zone: str | None = None) -> np.ndarray:
    parsed = texts.str.to_datetime(format, time_unit="us", strict=False)
    times = _microseconds(parsed)
    if "%Y" in format:  # which would take 18 for the year 18
        times[times < _YEAR_1000] = np.nan
    return times if getattr(parsed.dtype, "time_zone", None) else localize(times, zone)


def localize(clock_times: np.ndarray, zone: str | None) -> np.ndarray:
    """Instants for readings of a zone's clocks. A repeated hour is its first pass; a skipped one is NaN."""
    if not _is_zoned(zone):
        return clock_times
    naive = pl.Series(clock_times).cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
    return _microseconds(naive.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null"))


def format_times(times: np.ndarray) -> list[str | None]:
    """ISO 8601 in UTC, which reads back to the same bits."""
    texts = np.datetime_as_string(times.astype("datetime64[us]"), timezone="UTC").tolist()
    return [None if text == "NaT" else text.replace(".000000", "") for text in texts]


def _from_iso(values: pl.Series | Sequence[str | None], zone: str | None) -> tuple[np.ndarray, int]:
    if isinstance(values, pl.Series):
        data = values.str.join("").cast(pl.Binary).item()
        sizes = values.str.len_bytes().fill_null(0).to_numpy().astype(np.int64)
    else:
        texts = [value or "" for value in values]
        data = "".join(texts).encode("ascii", "replace")
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    times, local = np.empty(len(sizes)), np.empty(len(sizes), np.bool_)
    failures = read_iso(np.frombuffer(data, np.uint8), sizes, times, local)
    if _is_zoned(zone) and local.any():
        times[local] = localize(times[local], zone)
    return times, failures


def _microseconds(series: pl.Series) -> np.ndarray:
    return series.to_physical().cast(pl.Float64).to_numpy(writable=True)


def _in_calendar(times: np.ndarray) -> np.ndarray:
    times[(times < _YEAR_1) | (times >= _YEAR_10000)] = np.nan
    return times


def _is_zoned(zone: str | None) -> bool:
    return zone not in (None, "UTC")
