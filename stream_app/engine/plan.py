"""Which series a spec's features need, and what each feature reads from them.

A series holds one timeline of (time, value) for each key. Features share a series where they can.
"""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from math import inf, nan
from typing import NamedTuple

from stream_app.engine.sections import MAX_SERIES
from stream_app.engine.store import Numbering
from stream_app.engine.summary import (
    AGGREGATIONS,
    COUNT,
    FIRST_TIME,
    LAST_TIME,
    LAST_VALUE,
    SUM,
    detail_for,
)
from stream_app.engine.timelines import Retention
from stream_app.spec import TEXT_KINDS, Feature, Spec
from stream_app.spec.expressions import Expression
from stream_app.spec.sections import ZERO_WHEN_EMPTY

Fields = tuple[str, ...]
CORRECTION = "_correction of "
DEFAULT_TEXT = -1.0  # the code that stands for a text feature's default

# In the order in which they run. From `coverage` on they are running sums, which running_sums.py explains.
ROLES = ("values", "pairs", "neighbours", "coverage", "ended", "lingering", "unseen")
_HOLDING = ("values", "neighbours", "withdrawn", "serials")
_OF_PAIRS = ("pairs", "neighbours", "ended", "unseen")  # with a timeline for each pair of key and `of`


class SeriesKey(NamedTuple):
    role: str  # one of ROLES, or a companion of withdrawals.py
    stream: int
    by: Fields
    where: str
    of: str
    width_us: float = 0.0
    near_us: float = 0.0


class Read(NamedTuple):
    lookup: Fields
    near_us: float
    far_us: float
    how: int
    default: float
    name: str


@dataclass
class Series:
    identity: SeriesKey
    where: Expression | None
    reads: list[Read] = field(default_factory=list)
    watched: list[Fields] = field(default_factory=list)  # lookups that are checked for lateness
    reach_us: float = 0.0
    expires: bool = True
    companions: list[Series] = field(default_factory=list)

    @property
    def lookups(self) -> list[Fields]:
        return list(dict.fromkeys([self.identity.by, *self.watched, *(read.lookup for read in self.reads)]))

    @property
    def of_pairs(self) -> bool:
        return self.identity.role in _OF_PAIRS

    def keeps_text(self, spec: Spec) -> bool:
        return any(spec.kinds.get(read.name) in TEXT_KINDS for read in self.reads)

    def digest(self, spec: Spec) -> str:
        named = self.identity._replace(stream=spec.streams[self.identity.stream])  # type: ignore[arg-type]
        return sha256(json.dumps(named).encode()).hexdigest()[:16]

    def retention(self, spec: Spec) -> Retention:
        events = spec.events
        stream = spec.streams[self.identity.stream]
        lateness_us = float((events.max_delay if stream in spec.reference else events.lateness).us)
        holds = spec.can_withdraw(stream) and not self.expires and self.identity.role in _HOLDING
        detail = detail_for(read.how for read in self.reads)
        idle_us = events.max_delay.us + self.reach_us
        return Retention(lateness_us, lateness_us + self.reach_us, idle_us, self.expires, detail, holds)


class Plan:
    """Depends on the history definitions alone, not on their order."""

    def __init__(self, spec: Spec, features: Mapping[str, Feature]) -> None:
        self._spec = spec
        self._series: dict[SeriesKey, Series] = {}
        self._corrections: list[tuple[Series, Series]] = []  # each lives as long as the one that it corrects
        self.corrected: list[str] = []  # features to which the read named CORRECTION + name is added
        self.guards: dict[str, tuple[SeriesKey, Fields]] = {}  # where each `distinct` learns that it is late
        for name, feature in sorted(
            features.items(), key=lambda item: (not self._needs_values(item[1]), item[0])
        ):
            self._add(name, feature)
        self.series = sorted(
            self._series.values(), key=lambda one: (ROLES.index(one.identity.role), one.identity)
        )
        for series, corrected in self._corrections:
            series.reach_us, series.expires = corrected.reach_us, corrected.expires
        for series in self.series:
            if (
                series.identity.role == "values"
                and series.reads
                and spec.can_withdraw(spec.streams[series.identity.stream])
            ):
                roles = ["withdrawn"] + ["serials"] * any(read.how == LAST_VALUE for read in series.reads)
                series.companions = [
                    replace(series, identity=series.identity._replace(role=role)) for role in roles
                ]
        self.stored = [one for series in self.series for one in (series, *series.companions)]

    @property
    def numbering(self) -> Numbering:
        """Series with the same `by` share a table, and so one record for each key, as far as they fit."""
        tables: dict[tuple[Fields, int], int] = {}
        counts, numbering = Counter[Fields](), []
        for series in self.series:
            by, together = series.identity.by, [series, *series.companions]
            if counts[by] % MAX_SERIES + len(together) > MAX_SERIES:
                counts[by] += -counts[by] % MAX_SERIES
            table = tables.setdefault((by, counts[by] // MAX_SERIES), len(tables))
            numbering += [(one.digest(self._spec), table) for one in together]
            counts[by] += len(together)
        return numbering

    def _needs_values(self, feature: Feature) -> bool:
        return feature.agg not in ("count", "since_last", "since_first", "seen", "distinct")

    def _always_present(self, feature: Feature, name: str) -> bool:
        declared = self._spec.visible(feature.stream).get(name)
        return declared is not None and not declared.optional

    def _find(self, feature: Feature, role: str, of: str, *span_us: float) -> Series:
        where = self._spec.filters[feature.where] if feature.where else None
        stream = self._spec.streams.index(feature.stream)
        identity = SeriesKey(role, stream, feature.key, where.canonical if where else "", of, *span_us)
        if not of:  # any series that records every such event has the times
            for other, series in self._series.items():
                if other._replace(of="") == identity and self._always_present(feature, other.of):
                    return series
        return self._series.setdefault(identity, Series(identity, where))

    def _add(self, name: str, feature: Feature) -> None:
        of, window = feature.of or "", feature.window
        near_us = float(feature.lag.us + (feature.ties == "exclude"))
        far_us = float(feature.lag.us + window.us) if window else inf
        reach_us = max(far_us, near_us) if window else near_us
        if feature.default is None:
            default = 0.0 if feature.agg in ZERO_WHEN_EMPTY else nan
        else:
            default = DEFAULT_TEXT if self._spec.kinds[name] in TEXT_KINDS else float(feature.default)

        if feature.agg == "distinct":
            neighbours = self._find(feature, "neighbours", of)
            neighbours.reach_us = max(neighbours.reach_us, reach_us)
            neighbours.expires &= window is not None
            neighbours.reads = [
                Read(feature.key, 0.0, inf, COUNT, 0.0, "known"),
                Read(feature.key, 0.0, inf, LAST_TIME, nan, "before"),
                Read(feature.key, -inf, -1.0, FIRST_TIME, nan, "after"),
            ]
            series = self._find(feature, "coverage", of, far_us - near_us)
            read, reach_us = Read(feature.lookup, near_us, inf, SUM, 0.0, name), near_us
        elif feature.agg == "seen":
            series = self._find(feature, "pairs", of)
            read = Read(feature.lookup, near_us, far_us, COUNT, 0.0, name)
        else:
            only_times = not self._needs_values(feature) and self._always_present(feature, of)
            series = self._find(feature, "values", "" if only_times else of)
            read = Read(feature.lookup, near_us, far_us, AGGREGATIONS[feature.agg], default, name)
        series.reads.append(read)
        series.reach_us = max(series.reach_us, reach_us)
        series.expires &= window is not None

        if feature.agg in ("distinct", "seen") and self._spec.can_withdraw(feature.stream):
            role = "unseen" if feature.agg == "seen" else "lingering"
            correction = self._find(feature, role, of, far_us - near_us, near_us)
            correction.reads.append(Read(feature.lookup, near_us, inf, SUM, 0.0, CORRECTION + name))
            self._corrections.append((correction, series))
            self.corrected.append(name)
            if feature.agg == "distinct":
                self._find(feature, "ended", of).reads = [
                    Read(feature.key, -inf, inf, LAST_TIME, -inf, "ended")
                ]
        if feature.agg in ("distinct", "seen"):
            series = self._find(feature, "values", "")
        series.watched.append(feature.lookup)
        if feature.agg == "distinct":
            self.guards[name] = series.identity, feature.lookup
