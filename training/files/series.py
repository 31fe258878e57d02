"""Reading a Polars column by a field's rule: what is plainly right at once, and the rest by the rule."""

from typing import Any

import numpy as np
import polars as pl

from hitherto.training.files.tables import Raw
from stream_app.batch.columns import Column, Numbers, Text
from stream_app.errors import InputError
from stream_app.spec import TEXT_KINDS
from stream_app.values.rule import MISSING, FieldRule, Problems, has_blanks
from stream_app.values.scalars import BLANKS, DAMAGED_ID, MAX_KEY_BYTES, WHOLE_FLOAT, Missing
from stream_app.values.times import times_from_numbers, times_from_text, times_from_timestamps

_SCALARS = (pl.String, pl.Boolean, pl.Date, pl.Time)


def tidy(raw: Raw, missing: Missing) -> Raw:
    """With text of any storage as trimmed strings, and missing values as nulls. A list stays as it is."""
    if isinstance(raw, list):
        return raw
    if isinstance(raw.dtype, pl.Extension) and raw.dtype.ext_name() in ("arrow.json", "arrow.bool8"):
        raw = raw.ext.storage()
    if raw.dtype == pl.Object:
        return raw.to_list()
    if raw.null_count() == len(raw):
        return nulls(len(raw))
    if raw.dtype in (pl.Categorical, pl.Enum, pl.Binary):
        try:
            raw = raw.cast(pl.String)
        except pl.exceptions.PolarsError:  # not all UTF-8
            return raw.to_list()
    if raw.dtype == pl.String:
        return without_missing(
            raw.str.strip_chars(BLANKS) if has_blanks(raw.str.join().item()) else raw, missing
        )
    if raw.dtype.is_float():
        raw = raw.fill_nan(None)
    if missing.has_digits and (raw.dtype.is_numeric() or raw.dtype == pl.Date):
        raw = _without(raw, raw.cast(pl.String).is_in(list(missing.words)))
    return raw


def without_missing(texts: pl.Series, missing: Missing) -> pl.Series:
    return _without(texts, texts.is_in(list(missing.words)))


def nulls(size: int) -> pl.Series:
    return pl.repeat(None, size, dtype=pl.String, eager=True)


def read_series(rule: FieldRule, raw: pl.Series, problems: Problems) -> Column:
    """What `rule.read` gives for the values of a tidy series."""
    if not (raw.dtype.is_numeric() or raw.dtype in _SCALARS or (rule.time and raw.dtype == pl.Datetime)):
        raise InputError(f"{rule.name}: a column of type {raw.dtype} cannot be read as {rule.kind}")
    if raw.null_count() and not rule.optional:
        problems.update(dict.fromkeys(raw.is_null().arg_true().to_list(), MISSING))
    if rule.kind in TEXT_KINDS:
        texts, rows = _texts(rule, raw)
        if len(rows):
            texts = texts.clone().scatter(rows, _by_rule(rule, raw, rows, problems).to_series())
        return Text(texts)
    numbers = _times(rule, raw) if rule.time else _numbers(rule, raw)
    if len(rows := np.flatnonzero(~np.isfinite(numbers))):
        rows = rows[raw[rows].is_not_null().to_numpy()]
        if raw.dtype in (pl.Datetime, pl.Date) and rule.time:  # Python cannot hold every such time
            problems.update(dict.fromkeys(rows.tolist(), rule.expected_time))
        elif len(rows):
            numbers[rows] = _by_rule(rule, raw, rows, problems)
    return numbers


def _texts(rule: FieldRule, raw: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The column, and the rows that are not plain."""
    if raw.dtype != pl.String and not raw.dtype.is_integer():
        return nulls(len(raw)), raw.is_not_null().arg_true().to_numpy()
    if raw.dtype == pl.String and rule.kind != "text":
        joined, odd = raw.str.join().item(), raw.str.len_bytes() > MAX_KEY_BYTES
        if "." in joined or "+" in joined:  # spares most columns the regular expression
            odd |= raw.str.contains(f"{DAMAGED_ID}|^{WHOLE_FLOAT}$")
        return raw, odd.arg_true().to_numpy()
    return raw.cast(pl.String), np.arange(0)


def _numbers(rule: FieldRule, raw: pl.Series) -> Numbers:
    """NaN where a value is not plain."""
    if rule.kind == "number" and raw.dtype == pl.String and rule.mark == ",":
        raw = _without(raw, raw.str.contains(".", literal=True)).str.replace(",", ".", literal=True)
    if rule.kind == "number" and (raw.dtype == pl.String or raw.dtype.is_numeric()):
        numbers = _floats(raw)
        numbers[np.isin(numbers, list(rule.missing.numbers)) if rule.missing.numbers else []] = np.nan
        return numbers
    numbers = np.full(len(raw), np.nan)
    if rule.kind != "number" and (raw.dtype == pl.Boolean or raw.dtype.is_numeric()):
        given, flags = _floats(raw), [False, True] if raw.dtype == pl.Boolean else [0, 1]
        for flag, meaning in enumerate(np.asarray(rule.read(flags, {}))):
            np.putmask(numbers, given == flag, meaning)
    return numbers


def _times(rule: FieldRule, raw: pl.Series) -> Numbers:
    assert rule.time
    if raw.dtype in (pl.Datetime, pl.Date):
        return times_from_timestamps(raw, rule.time)
    if raw.dtype == pl.String:
        return times_from_text(raw, rule.time, rule.format)
    return (
        times_from_numbers(_floats(raw), rule.time) if raw.dtype.is_numeric() else np.full(len(raw), np.nan)
    )


def _floats(raw: pl.Series) -> Numbers:
    exact = raw.cast(pl.String) if raw.dtype == pl.Decimal else raw  # dividing by its scale would round twice
    return exact.cast(pl.Float64, strict=False).to_numpy() + 0.0


def _by_rule(rule: FieldRule, raw: pl.Series, rows: np.ndarray, problems: Problems) -> Any:
    """Each different value is read once. A narrow float keeps its type, which says how exact it is."""
    values = list(raw[rows].to_numpy()) if raw.dtype in (pl.Float32, pl.Float16) else raw[rows].to_list()
    distinct = {value: place for place, value in enumerate(dict.fromkeys(values))}
    places, failed = np.fromiter(map(distinct.__getitem__, values), np.int64, len(values)), Problems()
    column = rule.read(list(distinct), failed)
    for at in np.flatnonzero(np.isin(places, list(failed))):
        problems[int(rows[at])] = failed[places[at]]
    return column[places]


def _without(values: pl.Series, absent: pl.Series) -> pl.Series:
    return pl.select(pl.when(~absent).then(values)).to_series() if absent.any() else values
