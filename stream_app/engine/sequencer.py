"""The two decisions that need every event: which ids are repeats, and how far time has advanced."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from stream_app.batch.columns import STREAM, Columns, length, take
from stream_app.batch.keys import Keys
from stream_app.engine.clock import Clock
from stream_app.engine.index import Index
from stream_app.engine.store import SEQUENCER, Change
from stream_app.errors import StateDamaged
from stream_app.spec import Spec

_IDS_PER_RECORD = 120
_NO_ROWS = np.empty(0, np.intp)


class Sequencer:
    def __init__(self, spec: Spec) -> None:
        self._events = spec.events
        self._clock = Clock(spec)
        horizon = spec.events.repeat_horizon
        self._recent = [_RecentIds(SEQUENCER + bytes([stream]), horizon) for stream in range(2)]

    def admit(self, batch: Columns) -> tuple[Columns, NDArray[np.intp]]:
        """The batch without repeated ids and with the stream clock; and the rows that were repeats."""
        repeats = self._repeats(batch) if self._events.id in batch else _NO_ROWS
        if len(repeats):
            batch = take(batch, np.delete(np.arange(length(batch)), repeats))
        return batch | self._clock.stamp(batch), repeats

    def changes(self) -> list[Change]:
        return [(SEQUENCER, self._clock.record()), *self._recent[0].changes(), *self._recent[1].changes()]

    def restore(self, records: Mapping[bytes, bytes]) -> None:
        if records:
            self._clock.restore(records.get(SEQUENCER, b""))
        for recent in self._recent:
            recent.restore(records)

    def _repeats(self, batch: Columns) -> NDArray[np.intp]:
        keys, streams = batch[self._events.id or ""].keys, batch[STREAM]
        if not np.count_nonzero(streams):
            return self._recent[0].add(keys)
        found = []
        for stream, recent in enumerate(self._recent):
            rows = np.flatnonzero(streams == stream)
            found.append(rows[recent.add(keys[rows])])
        return np.sort(np.concatenate(found))


class _RecentIds:
    """The last `horizon` accepted ids of one stream, stored in numbered records."""

    def __init__(self, prefix: bytes, horizon: int) -> None:
        self._prefix, self._horizon = prefix, horizon
        self._index = Index(horizon)
        self._forgotten = 0  # ids that came before those in the index
        self._saved = range(0)  # the ids in stored records, counted from the start of the stream

    def add(self, keys: Keys) -> NDArray[np.intp]:
        """Remember the new ids, and return the rows of the others."""
        if self._index.count > self._horizon * 3 // 2 + _IDS_PER_RECORD:
            first = self._needed().start
            self._reindex(self._index.keys[first - self._forgotten : self._index.count], first)
        before, slots = self._index.count, np.empty(len(keys), np.int64)
        self._index.locate(keys, slots)
        if self._index.count - before == len(keys):
            return _NO_ROWS
        highest = np.maximum.accumulate(np.concatenate([[before - 1], slots]))
        return np.flatnonzero((slots <= highest[:-1]) & (slots >= 0))

    def changes(self) -> list[Change]:
        saved, needed = self._saved, self._needed()
        if needed.stop == saved.stop:
            return []
        self._saved = needed
        stale = range(saved.start, min(saved.stop, needed.start), _IDS_PER_RECORD)
        fresh = range(
            max(needed.start, saved.stop - saved.stop % _IDS_PER_RECORD), needed.stop, _IDS_PER_RECORD
        )
        ids = self._index.keys[: self._index.count]
        return [(self._key(first), None) for first in stale] + [
            (self._key(first), ids[first - self._forgotten :][:_IDS_PER_RECORD].tobytes()) for first in fresh
        ]

    def restore(self, records: Mapping[bytes, bytes]) -> None:
        if names := sorted(key for key in records if key.startswith(self._prefix)):
            first, blocks = int.from_bytes(names[0][len(self._prefix) :][:8]), [records[n] for n in names]
            if names != [self._key(first + _IDS_PER_RECORD * number) for number in range(len(names))]:
                raise StateDamaged("a block of the stored ids is missing")
            *full, last = map(len, blocks)
            if set(full) - {16 * _IDS_PER_RECORD} or last % 16 or not 0 < last <= 16 * _IDS_PER_RECORD:
                raise StateDamaged("a block of the stored ids has the wrong length")
            ids = np.frombuffer(bytearray().join(blocks), np.uint64).reshape(-1, 2)
            self._reindex(ids, first)
            self._saved = range(first, first + len(ids))
            if self._saved != self._needed():
                raise StateDamaged("the stored ids are not all of those that were accepted")

    def _needed(self) -> range:
        total = self._forgotten + self._index.count
        first = max(total - self._horizon, 0)
        return range(first - first % _IDS_PER_RECORD, total)

    def _reindex(self, ids: Keys, first: int) -> None:
        self._index, self._forgotten = Index(self._horizon), first
        self._index.locate(ids, np.empty(len(ids), np.int64))

    def _key(self, first: int) -> bytes:
        return self._prefix + first.to_bytes(8)
