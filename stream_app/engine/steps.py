"""From the columns of a batch to the keys and new events of each series."""

from typing import Any

import numpy as np

from stream_app.batch.columns import (
    AT,
    GENUINE,
    HELD,
    REPORT,
    SERIAL,
    STREAM,
    TRANSACTION,
    UNTIL,
    Columns,
    Flags,
    Numbers,
    keys_of,
    missing,
)
from stream_app.batch.keys import Keys, compound_keys
from stream_app.engine import running_sums
from stream_app.engine.advance import BEHIND, FORGOTTEN, LOST, Reads, Results, Route, SeriesInput, advance
from stream_app.engine.arena import RECORDS, TOP, Addresses
from stream_app.engine.cache import Cache, KeyTable
from stream_app.engine.clock import CLOCK, PUNCTUAL, SETTLED
from stream_app.engine.dictionary import Dictionary
from stream_app.engine.migration import OldSeries
from stream_app.engine.pairs import pair_records
from stream_app.engine.plan import Fields, Series, SeriesKey
from stream_app.engine.records import by_record
from stream_app.engine.withdrawals import Companions
from stream_app.spec import Spec

_GROUPED_ROWS = 1000
_ABOUT_THE_EVENT = ("neighbours", "ended")  # they are read for what is recorded, not for transactions
_NONE = np.empty(0)
_NO_PAIRS = np.empty((0, 0, 2), np.uint64)


def shard_of(keys: Keys, shards: int) -> np.ndarray:
    mixed = (keys[:, 0] * np.uint64(0xA0761D6478BD642F)) ^ keys[:, 1]
    mixed = ((mixed ^ (mixed >> 32)) * np.uint64(0xE7037ED1A0B428DB)) >> 32
    return (mixed * np.uint64(shards)) >> 32


class SharedWork:
    """One batch on its way through the series, with what several of them need."""

    def __init__(self, batch: Columns, shard: int, shards: int) -> None:
        self.batch = batch
        self.mixed = bool(np.count_nonzero(batch[STREAM]))
        self.settled: Any = batch.get(SETTLED, batch[CLOCK])
        self.held: Any = batch.get(HELD, self.settled)
        self.results: Columns = {}
        self.neighbours: dict[SeriesKey, Columns] = {}
        self.marks: dict[tuple[SeriesKey, Fields], Any] = {}
        self.late: list[Any] = []
        self._shard, self._shards = shard, shards
        self._keys: dict[Fields, Keys] = {}
        self._rows: dict[int, Flags] = {}
        self._records: dict[tuple[KeyTable, Fields], tuple[Addresses, Addresses]] = {}
        self.in_order = np.arange(len(batch[AT]))

    def rows_of(self, stream: int) -> Flags:
        if stream not in self._rows:
            self._rows[stream] = self.batch[STREAM] == stream
        return self._rows[stream]

    def keys(self, fields: Fields) -> Keys:
        """Keys that belong to another shard are missing."""
        if fields not in self._keys:
            keys = compound_keys([keys_of(self.batch[name]) for name in fields])
            if self._shards > 1:
                keys = keys * (shard_of(keys, self._shards) == self._shard)[:, None]
            self._keys[fields] = keys
        return self._keys[fields]

    def records(self, cache: Cache, table: KeyTable, fields: Fields) -> tuple[Addresses, Addresses]:
        """Each row's record, found once for all series; and a quick order for one that reads no others."""
        if (table, fields) not in self._records:
            before = cache.memory.arena[RECORDS]
            records, arena = cache.locate(table, self.keys(fields)), cache.memory.arena
            grouped = len(records) > _GROUPED_ROWS + 2 * (arena[RECORDS] - before)
            order = by_record(records, int(arena[TOP])) if grouped else self.in_order
            self._records[table, fields] = records, order
        return self._records[table, fields]


class SeriesRunner:
    """Runs one series on a batch."""

    def __init__(
        self, series: Series, spec: Spec, number: int, companions: Companions, table: KeyTable, cache: Cache
    ) -> None:
        self.retention, self.label = series.retention(spec), 2 * number + series.of_pairs
        self.table, self.cache, self._companions = table, cache, companions
        self.old: OldSeries | None = None
        self._identity, self._where, self._lookups = series.identity, series.where, series.lookups
        self._neighbours = series.identity._replace(role="neighbours", width_us=0.0, near_us=0.0)
        self._reads = Reads.of([(self._lookups.index(read.lookup), *read[1:5]) for read in series.reads])
        self._asked = {*series.watched, *(read.lookup for read in series.reads)}
        self._names = [read.name for read in series.reads]
        self._keeps_text = series.keeps_text(spec)
        stream = spec.streams[series.identity.stream]
        of = spec.visible(stream).get(series.identity.of)
        # A reference row counts even where its value is missing: that is then the value in force.
        self._skips_missing = (
            bool(series.identity.of) and stream not in spec.reference and (not of or of.optional)
        )
        # Only a newer transaction makes one late; any series does where it has forgotten what is asked.
        self._late_marks = FORGOTTEN | (BEHIND if series.identity[:2] == ("values", TRANSACTION) else 0)

    def run(self, work: SharedWork, dictionary: Dictionary) -> None:
        identity, batch = self._identity, work.batch
        recorded = of_stream = work.rows_of(identity.stream)
        if self._where:
            recorded = recorded & (self._where.evaluate(batch) == 1)
        if self._skips_missing:
            recorded = recorded & ~missing(batch[identity.of])
        if identity.stream == REPORT and GENUINE in batch:
            recorded = recorded & (batch[GENUINE] != 1)

        every_row = recorded is of_stream and identity.stream == TRANSACTION and not work.mixed
        times = batch[AT] if every_row else np.where(recorded, batch[AT], np.nan)
        untils = np.where(recorded, batch[UNTIL], np.nan) if UNTIL in batch else _NONE
        if identity.role in ("values", "neighbours"):
            new = times[None], self._values(batch, recorded, work.keys(identity.by), dictionary)[None]
        else:
            new, untils = self._steps(work, times, untils if len(untils) else times * np.nan), _NONE
        reading = recorded if identity.role in _ABOUT_THE_EVENT else work.rows_of(TRANSACTION)
        clocks = batch[CLOCK], work.settled
        if self.retention.holds and HELD in batch:
            clocks = np.minimum(batch[CLOCK], work.held), work.held
        events = SeriesInput(reading, batch[AT], *clocks, *new, untils, batch.get(SERIAL, _NONE))
        route, rows = self._route(work, new[0]), len(reading)
        out, marks = np.empty((len(self._names), rows)), np.zeros(route.records.shape, np.uint8)
        arguments = self.retention, self._reads, events, route
        self.cache.fetch_leaves(rows, *arguments)
        self.cache.run(advance, rows, *arguments, Results(out, marks), changing=len(marks))

        results = dict(zip(self._names, out, strict=True))
        if identity.role in _ABOUT_THE_EVENT:
            if len(untils):
                results["known"][marks[0] & LOST > 0] = np.nan
            work.neighbours.setdefault(self._neighbours, {}).update(results)
            return
        work.results.update(results)
        if PUNCTUAL in batch and marks.any():
            marks[:, batch[PUNCTUAL] == 1] &= FORGOTTEN
        for fields, row_marks in zip(self._lookups, marks, strict=True):
            work.marks[identity, fields] = row_marks
            if fields in self._asked:
                work.late.append(row_marks & self._late_marks)

    def _steps(self, work: SharedWork, times: Numbers, untils: Numbers) -> running_sums.Steps:
        role, *_, width_us, near_us = self._identity
        if role == "coverage":
            return running_sums.coverage(times, untils, width_us, work.neighbours[self._neighbours])
        if role == "lingering":
            return running_sums.lingering(times, untils, width_us, near_us, work.neighbours[self._neighbours])
        if role == "unseen":
            return running_sums.unseen(times, untils, width_us, near_us)
        if role == "ended":
            return np.where(times < untils, untils, np.nan)[None], np.zeros((1, len(times)))
        return np.where(np.isnan(untils), times, np.nan)[None], np.zeros((1, len(times)))

    def _route(self, work: SharedWork, new_times: Numbers) -> Route:
        located = [work.records(self.cache, self.table, fields) for fields in self._lookups]
        # With one lookup, keys do not affect each other. Visiting each once saves most cache misses.
        records, order = located[0]
        if len(located) > 1:
            records, order = np.stack([some for some, _ in located]), work.in_order
        route = Route(self.label, order, records.reshape(len(located), -1), _NO_PAIRS, self._companions)
        keys = owners = [work.keys(fields) for fields in self._lookups]
        if of_pairs := self.label & 1:
            keys = [compound_keys([some, keys_of(work.batch[self._identity.of])]) for some in owners]
        old = self.old if self.old and self.old.remains else None
        taken = list(map(old.take, keys)) if old else []
        if of_pairs:
            times = np.full(route.records.shape, np.nan)
            times[0] = np.fmax.reduce(new_times)
            for lookup, (rows, _, newest) in enumerate(taken):
                times[lookup, rows] = np.fmax(times[lookup, rows], newest)
            route = route._replace(pairs=np.stack(keys) if len(keys) > 1 else keys[0][None])
            route = route._replace(records=pair_records(self.cache, self.table, route, owners, times))
        if old:
            for targets, (rows, stored, _) in zip(route.records, taken, strict=True):
                old.put(targets[rows], stored)
        return route

    def _values(self, batch: Columns, recorded: Flags, keys: Keys, dictionary: Dictionary) -> Numbers:
        column = batch[self._identity.of] if self._identity.role == "values" and self._identity.of else None
        if isinstance(column, np.ndarray):
            return np.ascontiguousarray(column)
        if column is not None and self._keeps_text:
            return dictionary.encode(column, recorded & (keys[:, 1] != 0))
        return np.zeros(len(recorded))
