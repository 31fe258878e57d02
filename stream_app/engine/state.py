"""What a History remembers: the caches of its series, their strings, and the way to the store."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import inf

from stream_app.batch.columns import TRANSACTION, Numbers
from stream_app.batch.packed import Run, run_of
from stream_app.engine.arena import EVENT_WORDS
from stream_app.engine.backing import BackedCache
from stream_app.engine.cache import SHARE, Cache, KeyTable
from stream_app.engine.dictionary import Dictionary
from stream_app.engine.migration import OldSeries
from stream_app.engine.plan import Fields, Plan
from stream_app.engine.steps import SeriesRunner
from stream_app.engine.store import Store, claim
from stream_app.engine.sweep import Sweep
from stream_app.engine.withdrawals import Companions
from stream_app.spec import Spec

_LEAST_SWEPT = 256  # records that a checkpoint looks at in each table, during a pass


class State:
    """With a store, every series shares one cache. Without, each `by` has its own, and so a lane to itself.

    The steps of a lane run in order, and lanes may run at the same time.
    """

    def __init__(
        self, spec: Spec, plan: Plan, store: Store | None, place: list[int], cache_bytes: int
    ) -> None:
        numbering, self._unsaved = claim(store, spec.history_definitions, place, plan.numbering)
        by_digest = {series.digest(spec): series for series in plan.stored}
        numbered = [by_digest[digest] for digest, _ in numbering]
        self.dictionary, self._dictionary_bytes = Dictionary(store), cache_bytes // SHARE
        self.store_bytes = 0
        retentions = [series.retention(spec) for series in numbered]
        self._backed = store and BackedCache(
            store,
            retentions,
            cache_bytes,
            lambda: self.dictionary.nbytes + min(self.store_bytes, cache_bytes // 2),
        )
        self._clock = self._held = -inf

        room = Counter[int]()
        for series, (_, table) in zip(numbered, numbering, strict=True):
            if series.identity.stream == TRANSACTION:
                room[table] += 1 + EVENT_WORDS * (1 if series.identity.role == "values" else 2)
        worded = {series.identity.by for series in plan.series if series.keeps_text(spec)}
        numbers = {series.identity: number for number, series in enumerate(numbered)}
        lanes: dict[Fields, list[SeriesRunner]] = defaultdict(list)
        for series in plan.series:
            _, table = numbering[number := numbers[series.identity]]
            lane = lanes[() if store or series.identity.by in worded else series.identity.by]
            cache = self._backed or (lane[0].cache if lane else Cache())
            labels = {other.identity.role: 2 * numbers[other.identity] for other in series.companions}
            companions = Companions(*(labels.get(role, 0) for role in Companions._fields))
            lane.append(SeriesRunner(series, spec, number, companions, KeyTable(table, room[table]), cache))
        self.lanes = list(lanes.values()) or [[]]
        self._caches = [lane[0].cache for lane in lanes.values()] if not self._backed else [self._backed]

        self._sweeps: list[Sweep] = []
        self._old: list[OldSeries] = []
        if backed := self._backed:
            idle_us = defaultdict[KeyTable, float](float)
            for position, step in enumerate(self.lanes[0]):
                idle_us[step.table] = max(idle_us[step.table], step.retention.idle_us)
                step.old = OldSeries(backed, position, step.label, step.table, step.retention)
                self._old.append(step.old)
            self._sweeps = [Sweep(backed, table, longest) for table, longest in idle_us.items()]

    @property
    def full(self) -> bool:
        return bool(self._backed and self._backed.full)

    @property
    def unsaved_bytes(self) -> int:
        return self._backed.unsaved_bytes if self._backed else 0

    def begin(self, settled: Numbers, held: Numbers) -> None:
        """Before a batch with these columns."""
        if self._backed:
            self.dictionary.evict(self._dictionary_bytes)
        for cache in self._caches:
            cache.settle()
        if len(settled):
            self._clock, self._held = settled[-1], held[-1]

    def changes(self) -> Iterator[Run]:
        if not self._backed:
            raise TypeError("a History without a store has nothing to save")
        if self._unsaved:
            yield run_of(self._unsaved)
            self._unsaved = []
        limit = _LEAST_SWEPT + 2 * self._backed.unsaved // max(len(self._sweeps), 1)
        for old in [old for old in self._old if old.remains]:
            old.advance(self._clock, limit // 4)
            yield from old.changes()
        for sweep in self._sweeps:
            yield from sweep.advance(self._clock, limit)
        yield from self._backed.changes(self._clock, self._held)
        yield from self.dictionary.changes()
