"""Finding the stored records of idle keys, a stretch at a time, faster than new keys arrive."""

import struct
from math import inf

import numpy as np

from stream_app.batch.keys import Keys
from stream_app.batch.packed import Run
from stream_app.engine.backing import BackedCache, table_prefix
from stream_app.engine.cache import KeyTable
from stream_app.engine.loading import BAD_LENGTH, FLAWS
from stream_app.engine.saving import HOUR_US
from stream_app.engine.store import SWEPT, Store, leading
from stream_app.errors import StateDamaged

_TIME = struct.Struct("<d")
_PIECE_RECORDS = 1024


class Scan:
    """Passes over the records under a prefix, each named by a key. One begins `period_us` after the last."""

    def __init__(self, store: Store, prefix: bytes, period_us: float, ended: float = -inf) -> None:
        self._store, self._prefix, self._period_us, self.ended = store, prefix, period_us, ended
        self._next: bytes | None = None
        self.passes = 0  # that have ended

    def stretch(self, clock: float, limit: int) -> tuple[Keys, list[bytes]]:
        """The next keys and their records, of at least one word each; none between passes."""
        found = []
        if self._next or clock > self.ended + self._period_us:
            found = self._store.scan(self._next or self._prefix, limit)
            found = [record for record in found if record[0].startswith(self._prefix)]
            self._next = found[-1][0] + b"\0" if len(found) == limit else None
            if not self._next:
                self.ended, self.passes = clock, self.passes + 1
        if any(len(name) != len(self._prefix) + 16 or len(value) < 8 for name, value in found):
            raise StateDamaged(f"a key's stored history {FLAWS[BAD_LENGTH]}")
        keys = bytearray().join(name[len(self._prefix) :] for name, _ in found)
        return np.frombuffer(keys, np.uint64).reshape(-1, 2), [value for _, value in found]


class Sweep:
    """Touches the records of a table that are due, so that the checkpoint retires their timelines."""

    def __init__(self, cache: BackedCache, table: KeyTable, idle_us: float) -> None:
        self._cache, self._table, self._name = cache, table, SWEPT + table.number.to_bytes(2)
        stored = leading(cache.store, self._name)
        self._stored = _TIME.pack(-inf) if stored is None else stored
        if len(self._stored) != _TIME.size or not (ended := _TIME.unpack(self._stored)[0]) < inf:
            raise StateDamaged("the stored time of the last sweep is unreadable")
        self._scan = Scan(cache.store, table_prefix(table.number), idle_us / 2, ended)

    def advance(self, clock: float, limit: int) -> list[Run]:
        for done in range(0, limit, _PIECE_RECORDS):
            keys, records = self._scan.stretch(clock, min(limit - done, _PIECE_RECORDS))
            if not records:
                break
            due_hours = np.frombuffer(b"".join(record[4:8] for record in records), np.int32)
            self._cache.locate(self._table, keys[due_hours * HOUR_US <= clock])
        before, self._stored = self._stored, _TIME.pack(self._scan.ended)
        return [] if before == self._stored else [([self._name], [self._stored])]
