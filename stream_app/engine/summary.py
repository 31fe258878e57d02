"""What every aggregation needs to know about a run of events.

Summaries are only ever merged, never subtracted, so a value that has left a window leaves no residue.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from numpy import uint64

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import subroutine

Summary = tuple[float, float, float, float, float, float, float, float]

# SPREAD is the sum of squared distances from the mean.
FIRST_TIME, LAST_TIME, LAST_VALUE, COUNT, SUM, SPREAD, LOW, HIGH = range(8)
SUMMARY_WORDS = 8
NOTHING = (math.inf, -math.inf, 0.0, 0.0, 0.0, 0.0, math.inf, -math.inf)
UNKNOWN = (math.inf, -math.inf, 0.0, -1.0, 0.0, 0.0, math.inf, -math.inf)  # its aggregates are all missing


class Walk(NamedTuple):
    """From newer to older (time, value) pairs, by their addresses. A wider window carries it on."""

    oldest: int  # that it may reach
    reached: int
    end: int  # of the pair that it began with
    total: float


NO_WALK = Walk(0, 0, 0, 0.0)
MEAN, STD, SINCE_FIRST, SINCE_LAST = range(8, 12)
AGGREGATIONS = {"count": COUNT, "sum": SUM, "mean": MEAN, "std": STD, "min": LOW, "max": HIGH}
AGGREGATIONS |= {"last": LAST_VALUE, "since_first": SINCE_FIRST, "since_last": SINCE_LAST}

# The `detail` that an aggregation needs. LOW and HIGH are kept from EXTREMES on; SPREAD with EVERYTHING.
TOTALS, EXTREMES, EVERYTHING = range(3)
_DETAILS = {LOW: EXTREMES, HIGH: EXTREMES, STD: EVERYTHING}


def detail_for(aggregates: Iterable[int]) -> int:
    return max((_DETAILS.get(how, TOTALS) for how in aggregates), default=TOTALS)


@subroutine
def of_event(time: float, value: float) -> Summary:
    return time, time, value, 1.0, value, 0.0, value, value


@subroutine
def merge(a: Summary, b: Summary, detail: int) -> Summary:
    """Where their last times are equal, `b` is the later."""
    count, spread = a[COUNT] + b[COUNT], a[SPREAD] + b[SPREAD]
    if detail == EVERYTHING and a[COUNT] > 0 and b[COUNT] > 0:
        gap = b[SUM] / b[COUNT] - a[SUM] / a[COUNT]
        spread += gap * gap * (a[COUNT] * b[COUNT] / count)
    return (
        min(a[FIRST_TIME], b[FIRST_TIME]),
        max(a[LAST_TIME], b[LAST_TIME]),
        b[LAST_VALUE] if b[LAST_TIME] >= a[LAST_TIME] else a[LAST_VALUE],
        count,
        a[SUM] + b[SUM],
        spread,
        min(a[LOW], b[LOW]),
        max(a[HIGH], b[HIGH]),
    )


@subroutine
def walk_back(words: Numbers, walk: Walk, low: float) -> Walk:
    """Take in every further pair whose time is at least `low`."""
    start, at, stop, total = walk
    while at > start and words[uint64(at - 2)] >= low:
        total += words[uint64(at - 1)]
        at -= 2
    return Walk(start, at, stop, total)


@subroutine
def of_events(words: Numbers, start: int, stop: int, detail: int) -> Summary:
    """Summarise the sorted (time, value) pairs in words[start:stop]."""
    return of_walk(words, walk_back(words, Walk(start, stop, stop, 0.0), -math.inf), detail)


@subroutine
def of_walk(words: Numbers, walk: Walk, detail: int) -> Summary:
    _, at, stop, total = walk
    if at == stop:
        return NOTHING
    count, spread, least, most = float((stop - at) >> 1), 0.0, math.inf, -math.inf
    if detail >= EXTREMES:
        for place in range(at + 1, stop, 2):
            least, most = min(least, words[uint64(place)]), max(most, words[uint64(place)])
    if detail == EVERYTHING:
        mean = total / count
        for place in range(at + 1, stop, 2):
            spread += (words[uint64(place)] - mean) * (words[uint64(place)] - mean)
    first_time, last_time, last_value = words[uint64(at)], words[uint64(stop - 2)], words[uint64(stop - 1)]
    return first_time, last_time, last_value, count, total, spread, least, most


@subroutine
def load(words: Numbers, at: int) -> Summary:
    return (
        words[uint64(at)],
        words[uint64(at + 1)],
        words[uint64(at + 2)],
        words[uint64(at + 3)],
        words[uint64(at + 4)],
        words[uint64(at + 5)],
        words[uint64(at + 6)],
        words[uint64(at + 7)],
    )


@subroutine
def save(words: Numbers, at: int, summary: Summary) -> None:
    for offset in range(SUMMARY_WORDS):
        words[uint64(at + offset)] = summary[offset]


@subroutine
def aggregate(words: Numbers, at: int, how: int, now: float, default: float) -> float:
    """Of the summary that is saved at that address."""
    summary = load(words, at)
    count = summary[COUNT]
    if how < SUMMARY_WORDS:
        value = words[uint64(at + how)]
    elif how == MEAN:
        value = summary[SUM] / count
    elif how == STD:
        value = 0.0 if summary[LOW] == summary[HIGH] else math.sqrt(summary[SPREAD] / (count - 1))
    else:
        value = (now - (summary[FIRST_TIME] if how == SINCE_FIRST else summary[LAST_TIME])) / 1e6
    value = value if (abs(value) < math.inf) & (count > 0) else math.nan
    return default if (count == 0) | ((count == 1) & (how == STD)) else value
