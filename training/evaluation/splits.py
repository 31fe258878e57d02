"""Past and future. Splits compare times, so none cuts through a timestamp."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stream_app.batch.columns import LABEL, LABEL_TIME, TIME, Columns
from stream_app.errors import InputError
from stream_app.spec import Spec

# Each time fold is validated on a fifth of the frauds, and fitted on what came before.
FOLD_STARTS = (0.4, 0.6, 0.8)


@dataclass(frozen=True)
class Split:
    """Masks of the rows to fit on and of the rows to judge on."""

    fit: np.ndarray
    judge: np.ndarray
    gap_us: float = 0


def known_by(spec: Spec, rows: Columns, moment: float) -> tuple[np.ndarray, float]:
    """The rows whose label had settled by `moment`, and the gap that this leaves before it.

    With report times and no `label_delay`, the gap is the wait that covered 90% of the reports so far.
    """
    times = rows[TIME]
    reported = rows.get(LABEL_TIME, np.full(len(times), np.nan))
    if spec.events.label_delay:
        gap = float(spec.events.label_delay.us)
    else:
        waits = (reported - times)[(rows[LABEL] == 1) & (reported <= moment) & (times < moment)]
        gap = max(float(np.quantile(waits, 0.9)), 0) if len(waits) else 0
    return (times < moment - gap) & ~((rows[LABEL] == 1) & (reported > moment)), gap


def hold_out(spec: Spec, rows: Columns, fraction: float) -> Split:
    """Keep the latest rows for the test."""
    times = rows[TIME]
    if fraction == 0:
        return Split(np.ones(len(times), bool), np.zeros(len(times), bool))
    later = times[times > times.min()]
    if not len(later):
        raise InputError("every transaction has the same time, so there is no future to test on")
    start = max(np.quantile(times, 1 - fraction, method="higher"), later.min())
    fit, gap = known_by(spec, rows, start)
    return Split(fit, times >= start, gap)


def time_folds(spec: Spec, rows: Columns) -> tuple[list[Split], list[str]]:
    """Folds that move forward in time, and a note if the period was too short to leave a gap."""
    times, labels = rows[TIME], rows[LABEL]
    edges = [*np.unique(np.quantile(times[labels == 1], FOLD_STARTS, method="higher")), np.inf]
    gapped, adjacent = [], []
    for start, end in pairwise(edges):
        judge = (times >= start) & (times < end)
        fit, gap = known_by(spec, rows, start)
        gapped.append(Split(fit, judge, gap))
        adjacent.append(Split(times < start, judge))
    if folds := [fold for fold in gapped if usable(fold, labels)]:
        return folds, []
    if folds := [fold for fold in adjacent if usable(fold, labels)]:
        return folds, ["The period is too short for the label delay, so validation folds have no gap."]
    raise InputError(
        "the transactions cannot be split into a past and a future that each hold both frauds and genuine "
        "rows; check events.time, or give a longer period"
    )


def usable(split: Split, labels: np.ndarray) -> bool:
    fitted, judged = labels[split.fit], labels[split.judge]
    enough = fitted.sum() >= max(3, 0.15 * labels.sum()) and (fitted == 0).sum() >= 5
    return bool(enough and 0 < judged.sum() < len(judged))
