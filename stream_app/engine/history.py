"""History and reference features for one shard of the keys."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import reduce
from itertools import chain

import numpy as np

from stream_app.batch.columns import AT, LATE, TRANSACTION, Columns, blank, length, take
from stream_app.batch.packed import Run
from stream_app.engine.advance import BEHIND
from stream_app.engine.plan import CORRECTION, Plan
from stream_app.engine.running_sums import DOUBT
from stream_app.engine.state import State
from stream_app.engine.steps import SeriesRunner, SharedWork
from stream_app.engine.store import Store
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
        """`features` may be only some of the spec's."""
        self._spec, self._shard, self._shards = spec, shard, shards
        self._features = features or spec.prior_features
        self._plan = Plan(spec, self._features)
        self._state = State(spec, self._plan, store, [shard, shards], cache_bytes)
        needed, kinds = spec.closure(self._features), spec.all_kinds
        self._inputs = {name: kinds[name] in TEXT_KINDS for name in needed - {*spec.derived, *spec.history}}
        self._inputs |= {name: True for feature in spec.joins.values() for name in feature.key}
        self._counts_defaults = {
            name: feature.default
            for name, feature in self._features.items()
            if feature.agg in ("distinct", "seen") and feature.default is not None
        }
        self._derivation = spec.derivation_of(needed)
        self._threads = ThreadPoolExecutor(os.cpu_count(), "series")  # they start on first use

    @property
    def full(self) -> bool:
        """Whether the cache is over its size, so that taking `changes` would free memory."""
        return self._state.full

    @property
    def unsaved_bytes(self) -> int:
        """Roughly the memory that `changes` would take."""
        return self._state.unsaved_bytes

    def leave_room(self, store_bytes: int) -> None:
        """Count what the store needs for its indexes towards the cache's size, up to half of it."""
        self._state.store_bytes = store_bytes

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
        work = SharedWork(batch, self._shard, self._shards)
        self._state.begin(work.settled, work.held)
        self._run_steps(work)

        stale = batch[AT] < work.settled - self._spec.events.max_delay.us
        prior = {name: work.results[name] for name in self._features}
        for name in self._plan.corrected:
            doubted = (correction := work.results[CORRECTION + name]) > DOUBT / 2
            work.late.append(doubted)
            prior[name] = np.where(doubted, np.nan, prior[name] + correction)
        for name, guard in self._plan.guards.items():
            work.late.append(unsure := stale | (work.marks[guard] & BEHIND > 0))
            prior[name][unsure] = np.nan
        for name, default in self._counts_defaults.items():
            prior[name][prior[name] == 0] = default
        prior[LATE] = reduce(np.logical_or, work.late, stale).astype(np.float64)
        prior = take(prior, work.rows_of(TRANSACTION)) if work.mixed else prior
        for name, feature in self._features.items():
            if self._spec.kinds[name] in TEXT_KINDS:
                prior[name] = self._state.dictionary.decode(prior[name], feature.default)  # type: ignore[arg-type]
        return prior

    def changes(self) -> Iterator[Run]:
        """The records changed since the last call. All must be in the store before the next `advance`."""
        return self._state.changes()

    def _run_steps(self, work: SharedWork) -> None:
        def run(steps: Iterable[SeriesRunner]) -> None:
            for step in steps:
                step.run(work, self._state.dictionary)

        if length(work.batch) < _THREADED_ROWS or len(self._state.lanes) == 1:
            return run(chain.from_iterable(self._state.lanes))
        running = [self._threads.submit(run, steps) for steps in self._state.lanes]
        wait(running)
        for future in running:
            future.result()
