"""What a follow-up's own record says of when it became known, and whether it needs its transaction."""

from functools import reduce

import numpy as np

from stream_app.batch.columns import (
    ASSUMED,
    AT,
    GENUINE,
    LABEL,
    LABEL_TIME,
    TIME,
    UNTIMED,
    Columns,
    length,
    missing,
)
from stream_app.spec import FRAUDS, EventStream, Role, Spec, Time
from stream_app.values.rule import Invalid

_KNOWN = "_known"


def known_times(spec: Spec, stream: str) -> dict[str, Time]:
    """The columns that may say when, the first that is present being right."""
    if spec.stream[stream].role is not Role.FOLLOW_UP:
        return {}
    times = {
        LABEL_TIME: spec.events.label_time if stream == FRAUDS else None,
        _KNOWN: spec.stream[stream].time,
    }
    return {name: time for name, time in times.items() if time}


def set_times(spec: Spec, stream: EventStream, columns: Columns, invalid: Invalid, timed: bool) -> None:
    """A report that repeats its transaction keeps its TIME. Any other follow-up gets it from the ledger."""
    sources, absent = known_times(spec, stream.name), np.full(length(columns), np.nan)
    known = reduce(
        lambda first, then: np.where(np.isnan(first), then, first), map(columns.pop, sources), absent
    )
    required = [missing(columns[name]) for name, field in stream.fields.items() if not field.optional]
    columns[TIME] = times = np.where(np.any(required, axis=0), np.nan, columns.get(TIME, absent))
    effective = np.where(np.isnan(times), known, spec.effective_time(stream.name, times, known))
    columns[AT] = np.where(np.isnan(effective), UNTIMED, effective)

    if stream.name == FRAUDS and np.isnan(known).any():
        columns[ASSUMED] = np.where(np.isnan(known), 1.0, np.nan)

    def refuse(rows: np.ndarray, reason: str, cause: str) -> None:
        for row in np.flatnonzero(rows).tolist():
            invalid.setdefault(row, (reason, cause))

    name = " and ".join(next(iter(sources.values())).fields) if sources else ""
    if (genuine := columns.pop(LABEL, absent) == 0).any():
        columns[GENUINE] = np.where(genuine, 1.0, np.nan)
        if not stream.id:
            reason = "expected a fraud: only a spec with events.id can withdraw a report"
            refuse(genuine, f"{spec.events.label}: {reason}", "bad_value")
        refuse(genuine & np.isnan(known), f"{name}: expected the time of the withdrawal", "missing_field")
    if timed and not stream.delay:
        what, delay = ("the fraud", "label_delay") if stream.name == FRAUDS else ("it", "delay")
        reason = f"{name}: expected the time at which {what} became known, as the spec has no {delay}"
        refuse(np.isnan(known), reason, "missing_field")
