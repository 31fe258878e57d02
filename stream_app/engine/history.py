"""History and reference features for one shard of the keys."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import reduce
from itertools import chain

import numpy as np

from stream_app.batch.columns import AT, LATE, TRANSACTION, Columns, blank, length, take
from stream_app.batch.packed import Run, run_of
from stream_app.engine.advance import BEHIND
from stream_app.engine.dictionary import Dictionary
from stream_app.engine.plan import Plan
from stream_app.engine.steps import SeriesRunner, SharedWork
from stream_app.engine.store import Store, claim
from stream_app.engine.timelines import Timelines
from stream_app.spec import TEXT_KINDS, Feature, Spec

CACHE_BYTES = 256 << 20
_THREADED_ROWS = 30_000  # files come in such batches; a live worker keeps to one core


class History:
    """`advance` changes only a cache. The caller decides when `changes` reach the store."""

    def __init__(
        self,
        spec: Spec,
        store: Store | None = None,
        shard: int = 0,
        shards: int = 1,
        cache_bytes: int = CACHE_BYTES,
        features: Mapping[str, Feature] | None = None,
    ) -> None:
        """Without a store, `features` may be those of one key alone."""
        self._spec, self._shard, self._shards = spec, shard, shards
        self._unsaved = claim(store, spec.history_definitions, [shard, shards])
        self._features = features or spec.joins | spec.history
        self._plan = Plan(spec, self._features)
        self._steps = [
            SeriesRunner(number, series, spec, store) for number, series in enumerate(self._plan.series)
        ]
        self._dictionary = Dictionary(store)
        self._caches: list[Timelines | Dictionary] = [
            *(step.timelines for step in self._steps),
            self._dictionary,
        ]
        needed = spec.closure(self._features)
        self._inputs = {name: spec.kinds[name] in TEXT_KINDS for name in needed & {*spec.fields, *spec.joins}}
        self._inputs |= {name: True for feature in spec.joins.values() for name in feature.key}
        self._derivation = spec.derivation_of(needed)
        self._cache_bytes = self._limit_bytes = cache_bytes if store else np.inf
        self._evicting = False
        self._threads = ThreadPoolExecutor(os.cpu_count(), "series")  # they start on first use

    @property
    def full(self) -> bool:
        """Whether the cache is over its size, so that taking `changes` would free memory."""
        return not self._evicting and self._nbytes() > self._limit_bytes

    def advance(self, batch: Columns) -> Columns:
        """One row for each transaction in a batch that a Sequencer has admitted."""
        return self.advance_prepared(self.prepare(batch))

    def prepare(self, batch: Columns) -> Columns:
        """With every column that history reads. This needs no state."""
        absent = {
            name: blank(length(batch), text) for name, text in self._inputs.items() if name not in batch
        }
        return self._derivation.add_to(absent | batch)

    def advance_prepared(self, batch: Columns) -> Columns:
        if self._evicting:
            for cache in self._caches:
                cache.evict()
        work = SharedWork(batch, self._shard, self._shards)
        self._run_steps(work)
        if self._evicting:  # keys that every batch needs must fit, or they would be read again each time
            self._limit_bytes, self._evicting = max(self._cache_bytes, 2 * self._nbytes()), False

        stale = batch[AT] < work.settled - self._spec.events.max_delay.us
        prior = {name: work.results[name] for name in self._features}
        for name, guard in self._plan.guards.items():
            unsure = stale | (work.marks[guard] & BEHIND > 0)
            work.late.append(unsure)
            if (default := self._features[name].default) is not None:
                prior[name][prior[name] == 0] = default
            prior[name][unsure] = np.nan
        prior[LATE] = reduce(np.logical_or, work.late, stale).astype(np.float64)
        prior = take(prior, work.rows_of(TRANSACTION)) if work.mixed else prior
        for name, feature in self._features.items():
            if self._spec.kinds[name] in TEXT_KINDS:
                prior[name] = self._dictionary.decode(prior[name], feature.default)  # type: ignore[arg-type]
        return prior

    def changes(self) -> Iterator[Run]:
        """The records changed since the last call. All must be in the store before the next `advance`."""
        unsaved, self._unsaved = self._unsaved, []
        self._evicting |= self.full
        pieces = chain.from_iterable(cache.changes() for cache in self._caches)
        return chain([run_of(unsaved)], pieces) if unsaved else pieces

    def _run_steps(self, work: SharedWork) -> None:
        steps = self._steps
        if length(work.batch) >= _THREADED_ROWS:
            running = [self._threads.submit(s.run, work, self._dictionary) for s in steps if s.independent]
            wait(running)
            for future in running:
                future.result()
            steps = [step for step in steps if not step.independent]
        for step in steps:
            step.run(work, self._dictionary)

    def _nbytes(self) -> int:
        return sum(cache.nbytes for cache in self._caches)
