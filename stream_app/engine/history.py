"""History and reference features for one shard of the keys."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_app import columns
from stream_app.columns import AT, LATE, STREAM, Columns, Numbers, Text, blank, keys_of, length, missing, take
from stream_app.engine.advance import BEHIND, FORGOTTEN, Flags
from stream_app.engine.dictionary import Dictionary
from stream_app.engine.plan import Fields, Identity, Plan, Series
from stream_app.engine.sequencer import CLOCK
from stream_app.engine.store import DEFINITIONS, STATE_VERSION, Change, Store, check_definitions
from stream_app.engine.timelines import Timelines
from stream_app.errors import InputError
from stream_app.keys import Keys, compound_keys
from stream_app.spec import TEXT_KINDS, Spec

CACHE_BYTES = 256 << 20


class History:
    """`advance` changes only a cache. The caller decides when `changes` reach the store."""

    def __init__(
        self,
        spec: Spec,
        store: Store | None = None,
        shard: int = 0,
        shards: int = 1,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self._spec, self._shard, self._shards = spec, shard, shards
        self._unsaved = _claim(store, spec, [shard, shards])
        self._features = spec.joins | spec.history
        self._plan = Plan(spec)
        self._steps = [_Step(number, series, spec, store) for number, series in enumerate(self._plan.series)]
        self._dictionary = Dictionary(store)
        self._caches: list[Timelines | Dictionary] = [
            *(step.timelines for step in self._steps),
            self._dictionary,
        ]
        needed = spec.closure(self._features)
        self._inputs = {name: spec.kinds[name] in TEXT_KINDS for name in needed & {*spec.fields, *spec.joins}}
        self._inputs |= {name: True for feature in spec.joins.values() for name in feature.key}
        self._derived = {name: expression for name, expression in spec.expressions.items() if name in needed}
        self._cache_bytes = self._limit_bytes = cache_bytes if store else np.inf
        self._evicting = False

    @property
    def full(self) -> bool:
        """Whether the cache is over its size, so that taking `changes` would free memory."""
        return not self._evicting and self._nbytes() > self._limit_bytes

    def advance(self, batch: Columns) -> Columns:
        """One row for each transaction in a batch that a Sequencer has admitted."""
        if self._evicting:
            for cache in self._caches:
                cache.evict()
        batch = {
            name: blank(length(batch), text) for name, text in self._inputs.items() if name not in batch
        } | batch
        for name, expression in self._derived.items():
            batch[name] = expression.evaluate(batch)
        work = _Work(batch, self._shard, self._shards)
        for step in self._steps:
            step.run(work, self._dictionary)
        if self._evicting:  # keys that every batch needs must fit, or they would be read again each time
            self._limit_bytes, self._evicting = max(self._cache_bytes, 2 * self._nbytes()), False

        stale = batch[AT] < batch[CLOCK] - self._spec.events.max_delay.us
        prior = {name: work.results[name] for name in self._features}
        for name, guard in self._plan.guards.items():
            unsure = stale | (work.marks[guard] & BEHIND > 0)
            work.late[unsure] = 1
            if (default := self._features[name].default) is not None:
                prior[name][prior[name] == 0] = default
            prior[name][unsure] = np.nan
        prior[LATE] = np.logical_or(work.late, stale).astype(np.float64)
        prior = take(prior, work.rows_of(0)) if work.mixed else prior
        for name, feature in self._features.items():
            if self._spec.kinds[name] in TEXT_KINDS:
                prior[name] = self._dictionary.decode(prior[name], feature.default)  # type: ignore[arg-type]
        return prior

    def changes(self) -> list[Change]:
        """The records changed since the last call. They must be in the store before the next `advance`."""
        changes, self._unsaved = self._unsaved, []
        for cache in self._caches:
            changes += cache.changes()
        self._evicting |= self.full
        return changes

    def _nbytes(self) -> int:
        return sum(cache.nbytes for cache in self._caches)


def _claim(store: Store | None, spec: Spec, place: list[int]) -> list[Change]:
    """Refuse state that was built another way. For new state, return the record of how it is built."""
    record = dict(store.scan(DEFINITIONS, 1)).get(DEFINITIONS) if store else None
    if record is None:
        built = {"version": STATE_VERSION, "shard": place, "history": spec.history_definitions}
        return [(DEFINITIONS, json.dumps(built).encode())]
    built = json.loads(record)
    if built["version"] != STATE_VERSION:
        raise InputError(
            f"the state has format {built['version']}, which this release cannot read; upgrade it"
        )
    if built["shard"] != place:
        raise InputError(
            "the state was built as shard {} of {}; use that shard count".format(*built["shard"])
        )
    check_definitions(built["history"], spec.history_definitions)
    return []


class _Work:
    """One batch on its way through the series, with what several of them need."""

    def __init__(self, batch: Columns, shard: int, shards: int) -> None:
        self.batch = batch
        self.mixed = bool(np.count_nonzero(batch[STREAM]))
        self.results: Columns = {}
        self.neighbours: dict[Identity, Columns] = {}
        self.marks: dict[tuple[Identity, Fields], Any] = {}
        self.late = np.zeros(length(batch), np.uint8)
        self._shard, self._shards = shard, shards
        self._keys: dict[Fields, Keys] = {}
        self._rows: dict[int, Flags] = {}

    def rows_of(self, stream: int) -> Flags:
        if stream not in self._rows:
            self._rows[stream] = self.batch[STREAM] == stream
        return self._rows[stream]

    def keys(self, fields: Fields) -> Keys:
        """Keys that belong to another shard are missing."""
        if fields not in self._keys:
            keys = compound_keys([keys_of(self.batch[name]) for name in fields])
            if self._shards > 1:
                mixed = (keys[:, 0] * np.uint64(0xA0761D6478BD642F)) ^ keys[:, 1]
                mixed = ((mixed ^ (mixed >> 32)) * np.uint64(0xE7037ED1A0B428DB)) >> 32
                keys = keys * ((mixed * np.uint64(self._shards)) >> 32 == self._shard)[:, None]
            self._keys[fields] = keys
        return self._keys[fields]


class _Step:
    """Runs one series on a batch."""

    def __init__(self, number: int, series: Series, spec: Spec, store: Store | None) -> None:
        self.timelines = Timelines(number, series.retention(spec), store)
        self._identity, self._where, self._lookups = series.identity, series.where, series.lookups
        table = [(self._lookups.index(read.lookup), *read[1:5]) for read in series.reads]
        self._reads = np.array(table, np.float64).reshape(-1, 5)
        self._asked = {*series.watched, *(read.lookup for read in series.reads)}
        self._names = [read.name for read in series.reads]
        self._keeps_text = any(spec.kinds.get(name) in TEXT_KINDS for name in self._names)
        of = spec.fields.get(series.identity.of)
        # A reference row counts even where its value is missing: that is then the value in force.
        self._skips_missing = (
            bool(series.identity.of) and series.identity.stream < 2 and (not of or of.optional)
        )
        # Only a newer transaction makes one late; any series does where it has forgotten what is asked.
        self._late_marks = FORGOTTEN | (BEHIND if series.identity[:2] == ("values", 0) else 0)

    def run(self, work: _Work, dictionary: Dictionary) -> None:
        identity, batch = self._identity, work.batch
        lookups = [work.keys(fields) for fields in self._lookups]
        if identity.role in ("pairs", "neighbours"):
            lookups = [compound_keys([keys, keys_of(batch[identity.of])]) for keys in lookups]
        recorded = work.rows_of(identity.stream)
        if self._where:
            recorded = recorded & (self._where.evaluate(batch) == 1)
        if self._skips_missing:
            recorded = recorded & ~missing(batch[identity.of])

        if identity.role == "coverage":
            source = identity._replace(role="neighbours", width_us=0.0)
            new = _coverage(batch[AT], identity.width_us, **work.neighbours[source])
        else:
            times = np.where(recorded, batch[AT], np.nan)
            new = times[None], self._values(batch, recorded, lookups[0], dictionary)[None]
        reading = recorded if identity.role == "neighbours" else work.rows_of(0)
        out, marks = self.timelines.advance(self._reads, lookups, reading, batch[AT], batch[CLOCK], *new)

        results = dict(zip(self._names, out, strict=True))
        if identity.role == "neighbours":
            work.neighbours[identity] = results
            return
        work.results |= results
        for fields, row_marks in zip(self._lookups, marks, strict=True):
            work.marks[identity, fields] = row_marks
            if fields in self._asked:
                work.late |= row_marks & self._late_marks

    def _values(self, batch: Columns, recorded: Flags, keys: Keys, dictionary: Dictionary) -> Numbers:
        column = batch[self._identity.of] if self._identity.role == "values" and self._identity.of else None
        if isinstance(column, np.ndarray):
            return np.ascontiguousarray(column)
        if column is not None and self._keeps_text:
            return dictionary.encode(column, recorded & (keys[:, 1] != 0))
        return np.zeros(len(recorded))


def _coverage(
    times: Numbers, width_us: float, known: Numbers, before: Numbers, after: Numbers
) -> tuple[Numbers, Numbers]:
    """Turn `distinct` into a running sum.

    A value is in every window that ends within `width_us` after one of its events. So a new event adds one
    to the windows that its neighbours in time do not already cover: +1 where those start, -1 where they
    stop.
    """
    start = np.fmax(times, before + width_us + 1)
    stop = np.fmin(times + width_us + 1, after)
    steps = np.where((start < stop) & (known >= 0), [start, stop], np.nan)
    steps[steps == np.inf] = np.nan
    return steps, np.repeat([[1.0], [-1.0]], len(times), axis=1)


def pack(prior: Columns) -> bytes:
    """One shard's features, without the rows that it left missing."""
    packed: Columns = {}
    for name, column in prior.items():
        present = column != 0 if name == LATE else ~missing(column)
        bits = np.packbits(present).tobytes()
        packed[name], packed[f"_{name}"] = column[present], np.frombuffer(bits + bytes(-len(bits) % 8))
    return columns.encode(packed | {"_": np.array([length(prior)])})


def join(parts: Sequence[bytes]) -> Columns:
    """Put the packed features of all shards together. Each value comes from the one shard that has its key."""
    prior: Columns = {}
    for part in map(columns.decode, parts):
        size = int(part["_"][0])
        for name in (name for name in part if not name.startswith("_")):
            text = isinstance(part[name], Text)
            if name not in prior:
                prior[name] = np.full(size, None if text else 0.0 if name == LATE else np.nan)
            present = np.unpackbits(part[f"_{name}"].view(np.uint8), count=size).view(bool)
            prior[name][present] = part[name].to_list() if text else part[name]
    return {
        name: Text(column.tolist()) if column.dtype == object else column for name, column in prior.items()
    }
