"""The labelled rows that a model is fitted and judged on."""

from collections.abc import Iterable
from datetime import date

import numpy as np

from stream_app.batch.columns import LABEL, LABEL_TIME, TIME, Columns, Text, concat, length, take
from stream_app.errors import InputError, SpecError
from stream_app.model.drift import profiled
from stream_app.spec import Spec, Time
from stream_app.values.times import format_times, times_from_text

AMOUNT = "_amount"
ACCOUNT = "_account"  # a hash, so that millions of names need not be kept
WEIGHT = "_weight"  # how many rows a sampled row stands for
SCORE = "_score"
MIN_PER_CLASS = 10
DAY_US = 86_400e6

Moment = str | date | float | None


def period(spec: Spec, since: Moment, until: Moment) -> tuple[float, float]:
    """The half-open range of times to learn from. An end is a date, a time, or a count of the time unit."""
    written = spec.events.time
    ends = []
    for option, moment, default in (("--from", since, -np.inf), ("--until", until, np.inf)):
        form = Time(written.field, unit=written.unit, zone=written.zone)
        ends.append(default if moment is None else float(times_from_text([str(moment)], form)[0]))
        if np.isnan(ends[-1]):
            raise InputError(f"{option}: expected a date or time such as 2024-03-01, not {str(moment)!r}")
    if ends[0] >= ends[1]:
        raise InputError("--from must be earlier than --until")
    return ends[0], ends[1]


def describe_time(spec: Spec, time: float) -> str:
    written = spec.events.time
    if written.unit:
        return f"{written.fields[0]} {time / written.unit.us:.10g}"
    return str(format_times(np.array([time]))[0])


def hashes(column: Text) -> np.ndarray:
    """Numbers spread evenly over [0, 1), equal for equal strings, and NaN for missing ones."""
    series = column.to_series()
    return np.where(series.is_null().to_numpy(), np.nan, (series.hash().to_numpy() >> 11) / 2**53)


def require_trainable(spec: Spec) -> None:
    if not spec.events.label:
        raise SpecError("events.label: name the column that marks frauds")
    if not spec.model.inputs:
        raise SpecError("model.inputs: list the fields and features that the model may see")


def collect(batches: Iterable[Columns], spec: Spec, since: float, until: float) -> tuple[Columns, int]:
    """The replayed rows of the period whose label is known, and how many others it has."""
    parts, unlabelled = [], 0
    for rows in batches:
        if LABEL not in rows:
            raise InputError(f"the input has no column {spec.events.label!r}, which events.label names")
        part = {name: rows[name] for name in (*profiled(spec), TIME, LABEL, LABEL_TIME) if name in rows}
        if spec.model.amount:
            part[AMOUNT] = rows[spec.model.amount]
        if spec.audit.account:
            part[ACCOUNT] = hashes(rows[spec.audit.account])
        chosen = (rows[TIME] >= since) & (rows[TIME] < until)
        known = chosen & ~np.isnan(rows[LABEL])
        unlabelled += int(chosen.sum() - known.sum())
        if known.any():
            parts.append(take(part, known))
    if not parts:
        raise InputError(
            "no labelled transaction lies in the chosen period; check --from, --until and the label"
        )
    # One column at a time, so that the rows are never in memory twice.
    names = list(parts[0])
    return {name: concat({name: part.pop(name)} for part in parts)[name] for name in names}, unlabelled


def require_both_classes(labels: np.ndarray, where: str, advice: str) -> None:
    frauds = int(labels.sum())
    if min(frauds, len(labels) - frauds) < MIN_PER_CLASS:
        raise InputError(
            f"{where} hold {frauds:,} frauds and {len(labels) - frauds:,} genuine transactions, and training "
            f"needs at least {MIN_PER_CLASS} of each; {advice}"
        )


def thin(rows: Columns, limit: int, seed: int) -> Columns:
    """At most `limit` rows of each class, in order, weighted to stand for all. Rare frauds are all kept."""
    random = np.random.default_rng(seed)
    weights = np.zeros(length(rows))
    for label in (0, 1):
        members = np.flatnonzero(rows[LABEL] == label)
        kept = random.choice(members, limit, replace=False) if len(members) > limit else members
        weights[kept] = weights_of(rows)[kept] * len(members) / max(len(kept), 1)
    return take(rows | {WEIGHT: weights}, weights > 0)


def weights_of(rows: Columns) -> np.ndarray:
    return rows[WEIGHT] if WEIGHT in rows else np.ones(length(rows))


def summary(spec: Spec, rows: Columns) -> dict[str, int | str]:
    weights = weights_of(rows)
    return {
        "rows": round(weights.sum()),
        "frauds": round(weights @ rows[LABEL]),
        "first": describe_time(spec, rows[TIME].min()),
        "last": describe_time(spec, rows[TIME].max()),
    }
