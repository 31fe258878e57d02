"""A write-back cache over the store: records are read when they are missed, and saved at checkpoints."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_app.batch.columns import Numbers
from stream_app.batch.keys import Keys
from stream_app.batch.packed import Items, Packed, Run, end_to_end
from stream_app.engine import leaves, loading, saving
from stream_app.engine.arena import (
    CHILD_WORDS,
    LAST_PAGE,
    NODE_WORDS,
    USED,
    Addresses,
)
from stream_app.engine.arena import PAGE as PAGE_NUMBER
from stream_app.engine.bloom import BloomFilter
from stream_app.engine.cache import SHARE, Cache, KeyTable
from stream_app.engine.records import FIELD, STATE
from stream_app.engine.saving import HEADER, LEVEL, NAME, RECORD, STORED_LENGTH, TABLE, WHERE, Changed, Nodes
from stream_app.engine.store import PAGE, PAGE_COUNT, RECORD_PREFIX, Store, leading, names_of
from stream_app.engine.timelines import Retention
from stream_app.errors import StateDamaged

_PIECE_RECORDS, _PIECE_PAGES = 50_000, 4096
_BYTES_PER_CHANGE = 500


class Pages(NamedTuple):
    """Where the pages are that some records name."""

    prefix: bytes
    last: float
    taken: Callable[[list[bytes]], None] | None = None  # told of each, if they are to be saved anew elsewhere


class BackedCache(Cache):
    def __init__(
        self, store: Store, retentions: Sequence[Retention], limit_bytes: int, other_bytes: Callable[[], int]
    ) -> None:
        """`retentions` are in the order of the series' numbers. `other_bytes` count towards the limit."""
        super().__init__(limit_bytes)
        self.store, self._other_bytes = store, other_bytes
        lifetimes = [(each.idle_us, each.expires, each.detail) for each in retentions]
        self._lifetimes = np.array(lifetimes, np.float64).reshape(-1, 3)
        self._holding = np.array([each.holds for each in retentions], bool)
        self._page_count = leading(store, PAGE_COUNT, RECORD_PREFIX, PAGE)
        self.memory.arena[LAST_PAGE] = 0 if self._page_count is None else whole_number(self._page_count)
        # If the store began empty, this knows every key that it holds and the cache does not.
        self._gone = None if self._page_count else BloomFilter(self._limit_bytes // 8 // SHARE // 2)
        self._unsaved: list[Addresses] = []
        self._lacks_leaves = False
        self._wanted = np.zeros((_PIECE_PAGES, 2), np.int64)
        self.unsaved_bytes = 0  # about what the records of the next checkpoint take on their way
        self._saved, self._least_bytes = False, 0

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._other_bytes() + (self._gone.nbytes if self._gone else 0)

    @property
    def unsaved(self) -> int:
        return sum(map(len, self._unsaved))

    @property
    def full(self) -> bool:
        """Whether it needs a checkpoint, after which it can evict."""
        step = self._limit_bytes // SHARE
        grown = self._held_bytes() > self._least_bytes + step
        return not self._saved and grown and self.nbytes > self._limit_bytes - step // 2

    def settle(self) -> None:
        if self._saved:
            if self._free_node_bytes > max(self._limit_bytes / 2, 1 << 24):
                self._clear()  # the long timelines have gone, and their memory suits nothing else
                self._gone = None
            self._evict(self._limit_bytes - self._limit_bytes // SHARE * 3 // 2)
            self._saved, self._least_bytes = False, self._held_bytes()

    def changes(self, clock: float, held: float) -> Iterator[Run]:
        """In pieces. All must be in the store before the cache is used again."""
        touched = np.empty((self.unsaved, saving.CHANGED_WORDS), np.int64)
        touched[:, RECORD] = np.concatenate([touched[:0, RECORD], *self._unsaved])
        self._unsaved, self.unsaved_bytes, self._saved = [], 0, True
        lifetimes = self._lifetimes.copy()
        lifetimes[self._holding, saving.IDLE_US] += clock - held if held < clock else 0
        self.run(saving.tidy, len(touched), lifetimes, clock, touched)
        rows = np.flatnonzero(touched[:, RECORD])
        rows = rows[_in_order(touched[rows, NAME].view(np.uint64), touched[rows, TABLE].view(np.uint64))]
        for start in range(0, len(rows), _PIECE_RECORDS):
            yield from self._records(touched.take(rows[start : start + _PIECE_RECORDS], axis=0))
        arena, numbers = self.memory.arena, np.empty(_PIECE_PAGES)
        while count := saving.take_deleted_pages(arena, numbers):
            yield Packed.of_array(_page_names(PAGE, numbers[:count])), [None] * count
        if (page_count := arena[LAST_PAGE].tobytes()) != self._page_count:
            self._page_count = page_count
            yield [PAGE_COUNT], [page_count]

    def load(self, records: Addresses, stored: Items, pages: Pages) -> None:
        """Read records that the store had, and then their trees' branches, one level at a time."""
        words, ends, present = _words(stored)
        self.unsaved_bytes += words.nbytes
        _require(loading.flaw_in_records(words, ends, len(self._lifetimes), pages.last))
        wanted, adding = _list_for(words), pages.taken is not None
        self.run(loading.load_records, len(ends), records[present], words, ends, adding, wanted)
        self._load_pages(wanted[: wanted[-1, WHERE]], pages)
        if wanted[-1, LEVEL] and not adding:
            wanted[-1], self._lacks_leaves = 0, True
            leaves.newest_of_records(self.memory.arena, records[present], wanted)
            self._load_leaves(wanted)

    def fetch_leaves(self, rows: int, *arguments: Any) -> None:
        done = 0
        while self._lacks_leaves and done < rows:
            done = leaves.needed_by_rows(self.memory.arena, *arguments, self._wanted, done)  # type: ignore[call-arg]
            self._load_leaves(self._wanted)

    def _held_bytes(self) -> int:
        """Without any free node."""
        return self.nbytes - max(self._free_node_bytes - self._limit_bytes // SHARE // 2, 0)

    def _load_leaves(self, wanted: Nodes) -> None:
        if count := wanted[-1, WHERE]:
            targets, wanted[-1] = np.zeros_like(wanted[: len(places := np.unique(wanted[:count, WHERE]))]), 0
            targets[:, WHERE] = places
            self.memory.arena[places] *= -1
            self._load_pages(targets, Pages(PAGE, self.memory.arena[LAST_PAGE]))

    def _load_pages(self, targets: Nodes, pages: Pages) -> None:
        adding, read = pages.taken is not None, set[bytes]()
        while len(targets):
            names = _page_names(pages.prefix, self.memory.arena[targets[:, WHERE]]).tolist()
            before = len(read)
            read.update(names)
            if len(read) < before + len(names):
                raise StateDamaged("the stored history names one of its pages twice")
            words, ends, present = _words(self.store.get(names))
            if not present.all():
                raise StateDamaged("the stored history lacks one of its pages")
            _require(loading.flaw_in_pages(self.memory.arena, targets, words, ends, pages.last))
            self.reserve(NODE_WORDS * len(targets))
            loading.load_pages(self.memory.arena, targets, words, ends, adding, wanted := _list_for(words))
            targets = wanted[: wanted[-1, WHERE]]
            if pages.taken:
                pages.taken(names)

    def _touched(self, table: KeyTable, keys: Keys, found: Addresses, first: Addresses) -> None:
        self._unsaved.append(touched := found[np.maximum(first, ~first)])
        words = (self.memory.arena.view(np.int64)[touched + STATE] & FIELD).sum()
        self.unsaved_bytes += 8 * int(words) + _BYTES_PER_CHANGE * len(touched)
        rows = ~first[first < 0]
        if self._gone and len(rows):
            rows = rows[self._gone.may_hold(keys.take(rows, axis=0))]
        if len(rows):
            rows = rows[_in_order(keys[rows, 0])]
            stored = self.store.get(names_of(table_prefix(table.number), keys.take(rows, axis=0)).tolist())
            if stored.count(None) < len(stored):
                self.load(found[rows], stored, Pages(PAGE, self.memory.arena[LAST_PAGE]))

    def _evicted(self, keys: Keys) -> None:
        self._lacks_leaves = True
        if self._gone:
            self._gone.add(keys)

    def _records(self, changed: Changed) -> Iterator[Run]:
        arena, sizes = self.memory.arena, changed[:, HEADER] & STORED_LENGTH
        below = _list_for(words := np.empty(sizes.sum()))
        nodes = below[: saving.write_records(arena, changed, words, below)]
        names = names_of(table_prefix(0), changed[:, NAME:])
        names.view(np.uint8).reshape(len(names), -1)[:, 1:3].view(">u2")[:, 0] = changed[:, TABLE]
        yield Packed.of_array(names), _packed(words, sizes)
        while len(nodes):
            some, nodes = nodes[:_PIECE_PAGES], nodes[_PIECE_PAGES:]
            sizes = arena[some[:, WHERE] + USED].astype(np.int64)
            below = _list_for(words := np.empty(sizes.sum()))
            nodes = np.concatenate([nodes, below[: saving.write_pages(arena, some, words, below)]])
            names = _page_names(PAGE, arena[some[:, WHERE] + PAGE_NUMBER])
            yield Packed.of_array(names), _packed(words, sizes)


def table_prefix(number: int) -> bytes:
    return RECORD_PREFIX + number.to_bytes(2)


def whole_number(stored: bytes) -> float:
    if len(stored) == 8 and 0 <= (number := float(np.frombuffer(stored)[0])) < 2**52 and number % 1 == 0:
        return number
    raise StateDamaged("the stored number of pages is unreadable")


def _in_order(first_words: np.ndarray, tables: np.ndarray | None = None) -> Addresses:
    """Nearly that of the store's keys, in which RocksDB reads and writes them faster."""
    order = first_words.byteswap()
    return np.argsort(order if tables is None else order >> 4 | tables << 60)


def _page_names(prefix: bytes, numbers: Numbers) -> np.ndarray:
    return names_of(prefix, numbers.astype(">u8")[:, None])


def _list_for(words: Numbers) -> Nodes:
    """With room for every child that these words could name, and a last row of zeros."""
    nodes = np.empty((len(words) // CHILD_WORDS + 1, 2), np.int64)
    nodes[-1] = 0
    return nodes


def _packed(words: Numbers, sizes: Addresses) -> Packed:
    """A size of 0 is a deletion."""
    return Packed(words.view(np.uint8), 8 * (sizes.cumsum() - sizes), np.where(sizes, 8 * sizes, -1))


def _words(stored: Items) -> tuple[Numbers, Addresses, np.ndarray]:
    """The words of the values that are present, where each ends, and which those are."""
    data, sizes = end_to_end(stored)
    present = sizes >= 0
    if (sizes[present] % 8).any():
        _require(loading.BAD_LENGTH)
    return data.view(np.float64).copy(), sizes[present].cumsum() // 8, present


def _require(flaw: int) -> None:
    if flaw:
        raise StateDamaged(f"a key's stored history {loading.FLAWS[flaw]}")
