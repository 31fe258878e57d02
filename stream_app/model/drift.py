"""How scores and inputs were distributed in training, and how far other traffic is from that."""

import math
from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct

from stream_app.batch.columns import Column, Columns, Text, length, missing, take
from stream_app.batch.jit import kernel
from stream_app.batch.vocabulary import Vocabulary
from stream_app.model.frame import thin
from stream_app.spec import FRAUDS, Spec
from stream_app.spec.sections import ZERO_WHEN_EMPTY

PROFILE_ROWS = 100_000
MIN_ROWS = 200  # fewer live rows never raise an alarm
SCORE_EDGES = [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9]

_SCORE = "score"
_OWN_BINS = 20  # the commonest categories have a bin each; other known ones share one
_KNOWN_VALUES = 2000
_SMALLEST_SHARE = 1e-4  # an empty bin would make the index infinite
_GROWING = ("count", "sum", "distinct", "seen", "min", "max", "since_first")
_MIN_EXPECTED = 30  # values; chance alone could take away fewer
_REMNANT = 0.1  # the share of them that is left, at most, of an input that has gone missing
_STRETCHES = 64
_SETTLED = 0.015  # the most that half of the sample may differ from the whole, in a history feature


class Distribution(Struct):
    """Counts by bin: each range or common value, then one for missing, then one for unseen values."""

    counts: list[int]
    edges: list[float] = []  # of a number: the upper end, inclusive, of each range but the last
    values: list[str] | None = None  # of a string: those seen more than once, commonest first
    steady: bool = True  # False for what moves by design, such as an all-history count or the weekday
    swings: list[tuple[int, float]] = []  # for stretches of so many training rows, their largest index

    @property
    def present(self) -> float:
        return 1 - self.counts[-2] / (sum(self.counts) or 1)


class Profile(Struct):
    distributions: dict[str, Distribution]  # the score, then each input
    fields: dict[str, float] = {}  # for each of the `hidden_fields`, the share of rows that had it


class Presence(NamedTuple):
    """How many live rows have a value for an input or field, and the share that had one in training."""

    name: str
    rows: int
    present: float
    trained: float

    @property
    def vanished(self) -> bool:
        expected = self.rows * self.trained
        return expected >= _MIN_EXPECTED and self.present <= _REMNANT * expected


class Shift(NamedTuple):
    name: str
    psi: float  # population stability index
    missing: float
    trained_missing: float
    unseen: float
    trained_unseen: float
    rows: int
    steady: bool
    alarm: bool
    why: str


def hidden_fields(spec: Spec) -> list[str]:
    """The optional fields that reach the model only through features."""
    read = spec.closure(spec.model.inputs) - set(spec.model.inputs)
    return [name for name, field in spec.fields.items() if field.optional and name in read]


def profiled(spec: Spec) -> list[str]:
    return [*spec.model.inputs, *hidden_fields(spec)]


def profile_of(spec: Spec, sample: Columns, scores: np.ndarray) -> Profile:
    """`sample` holds the model's inputs, and any of its `hidden_fields`, in time order."""
    inputs = spec.model.inputs
    fields = {n: 1 - float(missing(sample[n]).mean()) for n in hidden_fields(spec) if n in sample}
    distributions = {_SCORE: Distribution([0] * (len(SCORE_EDGES) + 3), SCORE_EDGES)}
    profile = Profile(distributions | {name: _bins(sample[name]) for name in inputs}, fields)
    scored, tally = sample | {_SCORE: scores}, Tally(profile)
    stretches = []
    for start, stop in pairwise(np.linspace(0, len(scores), _STRETCHES + 1, dtype=int)):
        tally.add(take(scored, slice(start, stop)))
        stretches.append({name: counts.copy() for name, counts in tally.counts.items()})
        tally.decay(0)
    for name, distribution in profile.distributions.items():
        counts = np.array([stretch[name] for stretch in stretches])
        distribution.counts = counts.sum(axis=0).astype(int).tolist()
        distribution.swings = [(len(scores) // parts, _swing(counts, parts)) for parts in (_STRETCHES, 16, 4)]
        distribution.steady = name == _SCORE or _is_steady(spec, name, _swing(counts, 2))
    return profile


class Tally:
    """Running counts of traffic in the bins of a profile."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self.rows = profile, 0
        distributions = profile.distributions
        starts = np.cumsum([0, *(len(each.counts) for each in distributions.values())])
        self._counts = np.zeros(starts[-1])
        self._edges = np.full(starts[-1], np.inf)  # laid out like the counts
        self._spans = dict(zip(distributions, pairwise(starts), strict=True))
        self.counts = {name: self._counts[start:stop] for name, (start, stop) in self._spans.items()}
        self._vocabularies = {}
        for name, each in distributions.items():
            if each.values is None:
                self._edges[self._spans[name][0] :][: len(each.edges)] = each.edges
            else:
                bins = np.minimum(np.arange(len(each.values)), _OWN_BINS)
                bins = np.append(bins, [_OWN_BINS + 1, _OWN_BINS + 2])
                self._vocabularies[name] = Vocabulary(Text.of(each.values)), bins

    def add(self, scored: Columns, limit: int | None = None) -> None:
        """Count the columns that are present. With a limit, evenly spaced rows stand for the batch."""
        rows = {name: scored[name] for name in self.counts if name in scored}
        rows = thin(rows, limit) if limit else rows
        self.rows += length(rows)
        if numbers := [name for name in rows if name not in self._vocabularies]:
            spans = np.array([self._spans[name] for name in numbers])
            _count(np.array([rows[name] for name in numbers]), spans, self._edges, self._counts)
        for name, (vocabulary, bins) in self._vocabularies.items():
            if name in rows:
                self.counts[name] += np.bincount(bins[vocabulary.codes(rows[name])], minlength=_OWN_BINS + 3)

    def decay(self, factor: float) -> None:
        """Give what was counted so far less weight."""
        self._counts *= factor
        self.rows = round(self.rows * factor)

    def shifts(self, limit: float = 0.25) -> list[Shift]:
        """An alarm needs an index above `limit` by more than chance and the training rows' own swings.

        An input that has gone missing raises one even if it moves by design.
        """
        return [
            _shift(name, each, self.counts[name], limit) for name, each in self.profile.distributions.items()
        ]

    def lacks_history(self, spec: Spec) -> bool:
        """Whether every history input that most training rows had events for is now mostly without any."""
        now_over_then = []
        for name in self.counts.keys() & spec.history.keys():
            trained, feature = self.profile.distributions[name], spec.history[name]
            if trained.values is None:
                empty = 0.0 if feature.default is None and feature.agg in ZERO_WHEN_EMPTY else feature.default
                position = -2 if empty is None else bisect_left(trained.edges, float(empty))
                then, now = (1 - _shares(np.array(c))[position] for c in (trained.counts, self.counts[name]))
                now_over_then += [now / then] if then > 0.5 else []
        return self.rows >= MIN_ROWS and bool(now_over_then) and bool(max(now_over_then) < 0.5)

    def score_histogram(self) -> tuple[list[float], list[float], list[float]]:
        """Each range's upper end, its share in training, and its share here."""
        trained = np.array(self.profile.distributions[_SCORE].counts)
        return [*SCORE_EDGES, 1.0], _shares(trained[:-2]).tolist(), _shares(self.counts[_SCORE][:-2]).tolist()


def _bins(column: Column) -> Distribution:
    if isinstance(column, Text):
        seen = column.to_series().alias("value").drop_nulls().value_counts().filter(pl.col("count") > 1)
        values = seen.sort("count", "value", descending=True)["value"].head(_KNOWN_VALUES).to_list()
        return Distribution([0] * (_OWN_BINS + 3), values=values)
    present = column[np.isfinite(column)]
    deciles = np.quantile(present, np.arange(1, 10) / 10, method="lower") if len(present) else np.empty(0)
    distinct, repeats = np.unique(deciles, return_counts=True)
    # A value that fills a decile by itself gets a range of its own.
    edges = np.union1d(distinct, np.nextafter(distinct[repeats > 1], -np.inf))
    return Distribution([0] * (len(edges) + 3), edges.tolist())


def _is_steady(spec: Spec, name: str, moved: float) -> bool:
    sources = spec.closure([name])
    history = [spec.history[source] for source in sources & spec.history.keys()]
    if any(spec.all_kinds[source] == "time" or source in spec.events.time.fields for source in sources):
        return False
    if any(each.window is None and (each.agg in _GROWING or each.stream == FRAUDS) for each in history):
        return False
    return spec.kinds[name] not in ("id", "text") and (not history or moved < _SETTLED)


def _shift(name: str, distribution: Distribution, live: np.ndarray, limit: float) -> Shift:
    trained = np.array(distribution.counts, dtype=np.float64)
    rows, psi = round(live.sum()), _psi(trained, live)
    now, then = _shares(live).tolist(), _shares(trained).tolist()
    swings = [swing for size, swing in distribution.swings if size <= rows] or [distribution.swings[0][1]]
    shifted = distribution.steady and psi > limit + swings[-1] + _noise(trained, live)
    vanished = Presence(name, rows, rows - live[-2], distribution.present).vanished
    alarm = bool(rows >= MIN_ROWS and (shifted or vanished))
    moved = int(np.argmax(_shares(live) - _shares(trained)))
    where = _describe(distribution, moved)
    why = f"{now[moved]:.0%} of values are {where}, against {then[moved]:.0%} in training"
    why = why if rows else "no rows yet"
    return Shift(name, psi, now[-2], then[-2], now[-1], then[-1], rows, distribution.steady, alarm, why)


def _describe(distribution: Distribution, position: int) -> str:
    edges, values = distribution.edges, distribution.values
    if position >= len(distribution.counts) - 2:
        return "unseen" if position == len(distribution.counts) - 1 else "missing"
    if values is not None:
        return repr(values[position][:40]) if position < min(len(values), _OWN_BINS) else "uncommon"
    low, high = ("-inf", *(f"{round(edge, 12):.4g}" for edge in edges), "inf")[position : position + 2]
    if low == high:
        return low
    if position == len(edges):
        return f"above {low}" if edges else "present"
    return f"between {low} and {high}" if position else f"up to {high}"


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / (counts.sum() or 1)


def _psi(first: np.ndarray, second: np.ndarray) -> float:
    if not (first.sum() and second.sum()):
        return 0.0
    p, q = (np.maximum(_shares(counts), _SMALLEST_SHARE) for counts in (first, second))
    return float((p - q) @ np.log(p / q))


def _swing(counts: np.ndarray, parts: int) -> float:
    """How far a stretch of the sample can be from the whole, beyond chance: nights differ from days."""
    whole, stretches = counts.sum(axis=0), counts.reshape(parts, -1, counts.shape[1]).sum(axis=1)
    return max(0.0, *(_psi(whole, stretch) - _noise(whole, stretch) for stretch in stretches))


def _noise(first: np.ndarray, second: np.ndarray) -> float:
    """Between samples of one distribution, the index is a scaled chi-square; this is far into its tail."""
    bins = np.count_nonzero(first + second)
    return float((bins + 5 * math.sqrt(2 * bins)) * (1 / max(first.sum(), 1) + 1 / max(second.sum(), 1)))


@kernel
def _count(columns: np.ndarray, spans: np.ndarray, edges: np.ndarray, counts: np.ndarray) -> None:
    for column in range(len(columns)):
        values, start, absent = columns[column], spans[column, 0], spans[column, 1] - 2
        below = 0
        for position in range(start, absent):
            edge, up_to = edges[position], 0
            for row in range(len(values)):
                up_to += values[row] <= edge
            counts[position] += up_to - below
            below = up_to
        counts[absent] += len(values) - below
