"""The timelines of every key of one series: a write-back cache over the store."""

import struct
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from stream_app.batch.keys import Keys
from stream_app.batch.packed import Packed, Run, end_to_end
from stream_app.engine import records
from stream_app.engine.advance import Reads, Results, Retention, Route, SeriesInput, advance
from stream_app.engine.arena import (
    BRANCH_WORDS,
    CHILD_WORDS,
    EMPTY,
    ENTRIES,
    EVENT_WORDS,
    HEAD_WORDS,
    LAST_PAGE,
    LEAF_WORDS,
    RESERVED,
    ROOM_PER_EVENT,
    ROOT,
    TOP,
    TRUNK_WORDS,
    Memory,
)
from stream_app.engine.bloom import BloomFilter
from stream_app.engine.index import Index, Slots, by_slot, with_room
from stream_app.engine.store import COUNTERS, HEAD, PAGE, Store, leading
from stream_app.errors import StateDamaged

_COUNTERS = struct.Struct("<dd")  # the last page number, and the cutoff that the last sweep used
_NO_READS = Reads.of([])
_GROUPED_ROWS = 1000
_PIECE_KEYS = 50_000


class Timelines:
    def __init__(self, number: int, retention: Retention, store: Store | None) -> None:
        self._name = number.to_bytes(2)
        self._retention, self._store = retention, store
        self._counters = leading(store, COUNTERS + self._name, HEAD + self._name)
        last_page, self._swept = (0.0, -np.inf) if self._counters is None else _unpacked(self._counters)
        self._sweep_from: bytes | None = None
        self._clock = -np.inf
        self._began_empty = self._counters is None
        self._evicted: BloomFilter | None = (
            None  # every stored key that is not cached, if the store began empty
        )
        self._reset(last_page)

    @property
    def nbytes(self) -> int:
        return self._index.nbytes + 17 * self._index.count + 8 * int(self._arena[TOP])

    @property
    def memory(self) -> Memory:
        return Memory(self._arena, self._heads, self._dirty)

    def evict(self) -> None:
        """Empty the cache. Every change must be in the store."""
        if self._began_empty:
            self._evicted = self._evicted or BloomFilter(self._index.count)
            self._evicted.add(self._index.keys[: self._index.count])
        self._reset(self._arena[LAST_PAGE])

    def advance(self, reads: Reads, lookups: Sequence[Keys], events: SeriesInput) -> Results:
        """Each row's reads and marks, from before its own new events were recorded under the first lookup."""
        times, settled = events.times, events.settled
        slots, known = np.empty((len(lookups), len(times)), np.int64), self._index.count
        for lookup, keys in enumerate(lookups):
            self._locate(keys, slots[lookup])
        if len(lookups) == 1 and len(times) > _GROUPED_ROWS + 2 * (self._index.count - known):
            # With one lookup, keys do not affect each other. Visiting each once saves most cache misses.
            order, slots[0] = by_slot(slots[0], self._index.count)
        else:
            order = np.arange(len(times))
        results = Results(np.empty((len(reads.outputs), len(times))), np.zeros(slots.shape, np.uint8))
        done = 0
        while done < len(times):
            self._reserve(ROOM_PER_EVENT * len(slots))
            done = advance(self.memory, self._retention, reads, events, Route(order, slots), results, done)
        if len(settled):
            self._clock = settled[-1]
            if self._swept == -np.inf < self._clock:
                self._swept = settled[settled > -np.inf][0]
        return results

    def changes(self) -> Iterator[Run]:
        """In pieces, since a whole cache takes several times its size as Python objects."""
        self._sweep()
        slots = np.flatnonzero(self._dirty[: self._index.count])
        slots = slots[np.argsort(self._index.keys[slots, 0].byteswap())]  # RocksDB writes sorted keys faster
        self._dirty[slots] = False
        for start in range(0, len(slots), _PIECE_KEYS):
            yield from self._records(slots[start : start + _PIECE_KEYS])
        counters = _COUNTERS.pack(self._arena[LAST_PAGE], self._swept)
        if counters != self._counters:
            self._counters = counters
            yield [COUNTERS + self._name], [counters]

    def _records(self, slots: Slots) -> Iterator[Run]:
        used = int(self._arena[TOP])
        words = np.empty(used + EVENT_WORDS * len(slots))
        pages = np.empty((used // LEAF_WORDS, 2), np.int64)
        ends = np.empty(len(slots) + len(pages), np.int64)
        count = records.dump(self.memory, slots, words, ends, pages)
        bounds = 8 * np.concatenate([[0], ends[: len(slots) + count]])
        sizes = np.diff(bounds)
        values = Packed(
            words[: bounds[-1] // 8].view(np.uint8).copy(), bounds[:-1], np.where(sizes, sizes, -1)
        )
        yield Packed.of_array(self._names(HEAD, self._index.keys[slots])), values[: len(slots)]
        if count:
            yield Packed.of_array(self._names(PAGE, pages[:count, :1].astype(">u8"))), values[len(slots) :]

    def _reset(self, last_page: float) -> None:
        self._index = Index()
        self._heads, self._dirty = np.zeros(0), np.zeros(0, bool)
        self._arena = np.zeros(RESERVED)
        self._arena[TOP], self._arena[LAST_PAGE] = RESERVED, last_page

    def _reserve(self, words: int) -> None:
        used = int(self._arena[TOP])
        self._arena = with_room(self._arena, used, used + words)

    def _names(self, kind: bytes, rows: np.ndarray) -> np.ndarray:
        """The store's key for each row, as an array of byte strings of one width."""
        width = rows.shape[1] * rows.itemsize
        names = np.empty((len(rows), 3 + width), np.uint8)
        names[:, :3], names[:, 3:] = list(kind + self._name), np.ascontiguousarray(rows).view(np.uint8)
        return names.view(f"V{3 + width}").ravel()

    def _locate(self, keys: Keys, slots: Slots) -> None:
        before = self._index.count
        self._index.locate(keys, slots)
        if (after := self._index.count) == before:
            return
        self._heads = with_room(self._heads, HEAD_WORDS * before, HEAD_WORDS * after)
        self._dirty = with_room(self._dirty, before, after)
        self._heads[HEAD_WORDS * before : HEAD_WORDS * after] = EMPTY
        if self._store and (self._evicted or not self._began_empty):
            order = np.arange(before, after)
            if self._evicted:
                order = order[self._evicted.may_hold(self._index.keys[before:after])]
            order = order[np.argsort(self._index.keys[order, 0].byteswap())]
            found = self._store.get(self._names(HEAD, self._index.keys[order]).tolist())
            if found.count(None) < len(found):
                self._load(self._store, order, found)

    def _load(self, store: Store, slots: Slots, found: list[bytes | None]) -> None:
        """Read whole trees, one level at a time, from the head records of those slots that have one."""
        data, sizes = end_to_end(found)
        targets, sizes = np.column_stack([slots, np.full(len(slots), -1)])[sizes >= 0], sizes[sizes >= 0]
        read: set[bytes] = set()
        while True:
            if (sizes % 8).any():
                raise StateDamaged(f"a key's stored history {records.FLAWS[1]}")
            words, ends = data.view(np.float64).copy(), np.cumsum(sizes) // 8
            if flaw := records.flaw(self._arena, targets, words, ends):
                raise StateDamaged(f"a key's stored history {records.FLAWS[flaw]}")
            wanted = np.empty((len(words) // CHILD_WORDS, 2), np.int64)
            self._reserve(len(targets) * (TRUNK_WORDS + ENTRIES + BRANCH_WORDS))
            targets = wanted[: records.load(self.memory, targets, words, ends, wanted)]
            if not len(targets):
                return
            pages, before = self._names(PAGE, self._arena[targets[:, :1]].astype(">u8")).tolist(), len(read)
            read.update(pages)
            if len(read) < before + len(pages):
                raise StateDamaged("the stored history names one of its pages twice")
            data, sizes = end_to_end(store.get(pages))
            if (sizes < 0).any():
                raise StateDamaged("the stored history lacks one of its pages")

    def _sweep(self) -> None:
        """Retire idle keys in the store, a stretch at a time, faster than new keys arrive."""
        cutoff, prefix = self._clock - self._retention.idle_us, HEAD + self._name
        if self._sweep_from is None and cutoff > self._swept + self._retention.idle_us / 8:
            self._sweep_from = prefix
        if self._store is None or self._sweep_from is None:
            return
        limit = 1000 + 2 * int(np.count_nonzero(self._dirty[: self._index.count]))
        found = [
            record for record in self._store.scan(self._sweep_from, limit) if record[0].startswith(prefix)
        ]
        self._sweep_from = found[-1][0] + b"\0" if len(found) == limit else None
        if self._sweep_from is None:
            self._swept = cutoff
        if any(len(key) != len(prefix) + 16 or len(value) < 8 for key, value in found):
            raise StateDamaged(f"a key's stored history {records.FLAWS[1]}")
        newest = np.frombuffer(b"".join(value[:8] for _, value in found))
        shrinks = [self._retention.expires or len(value) > 8 * ROOT for _, value in found]
        if idle := list(compress(found, (newest < cutoff) & np.array(shrinks, bool))):
            keys = np.frombuffer(bytearray().join(key[3:] for key, _ in idle), np.uint64).reshape(-1, 2)
            now, nothing = np.full(len(keys), self._clock), np.empty((0, len(keys)))
            self.advance(
                _NO_READS, [keys], SeriesInput(np.zeros(len(keys), bool), now, now, now, nothing, nothing)
            )


def _unpacked(counters: bytes) -> tuple[float, float]:
    if len(counters) == _COUNTERS.size:
        last_page, swept = _COUNTERS.unpack(counters)
        if 0 <= last_page < 2**52 and last_page % 1 == 0 and swept < np.inf:
            return last_page, swept
    raise StateDamaged("the stored counters of a history feature are unreadable")
