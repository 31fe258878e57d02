"""The records that are in memory, within a limit on their size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stream_app.batch.keys import Keys
from stream_app.engine import records
from stream_app.engine.arena import (
    CHUNK_WORDS,
    LAST_PAGE,
    NODE_WORDS,
    OLDEST,
    OPEN,
    RECORDS,
    RESERVED,
    SPARE_CHUNKS,
    SPARE_NODES,
    STEP_CHUNKS,
    TOP,
    VACATED,
    Addresses,
    Memory,
    new_arena,
)
from stream_app.engine.eviction import empty_oldest_chunk
from stream_app.engine.hashing import with_buckets
from stream_app.errors import HithertoError

MAX_BYTES = 24 << 30
_MAX_WORDS = 1 << 32  # a bucket holds 32 bits of an address
_SMALL_WORDS, _USUAL_WORDS = 1 << 20, 1 << 26
SHARE = 8  # one part in this many is kept free for what arrives between two checkpoints


class KeyTable(NamedTuple):
    """The records of keys that are made of the same fields."""

    number: int
    room: int  # the words that a new key's first event takes


class Cache:
    """By itself it keeps every record. A subclass with a store may evict those that it has saved."""

    def __init__(self, limit_bytes: int = 0) -> None:
        self._limit_bytes = min(limit_bytes, MAX_BYTES)
        self.memory = _empty_memory()

    @property
    def nbytes(self) -> int:
        """With room for the hash table to double. Free nodes suit only nodes, so most of them count."""
        arena, buckets = self.memory
        reusable = min(self._free_node_bytes, self._limit_bytes // SHARE // 2)
        return 8 * (len(arena) - CHUNK_WORDS * int(arena[SPARE_CHUNKS])) + 2 * buckets.nbytes - reusable

    @property
    def _free_node_bytes(self) -> int:
        return 8 * NODE_WORDS * int(self.memory.arena[SPARE_NODES])

    def locate(self, table: KeyTable, keys: Keys) -> Addresses:
        """Each key's record, which is empty for a new key; 0 for a missing one."""
        self.reserve(len(keys) * (records.SECTIONS + table.room))
        arena, buckets = self.memory
        self.memory = Memory(
            arena, with_buckets(buckets, int(arena[RECORDS]) + len(keys), bool(self._limit_bytes))
        )
        found, first = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
        if count := records.locate(self.memory, *table, keys, found, first):
            self._touched(table, keys, found, first[:count])
        return found

    def run(self, kernel: Callable[..., int], count: int, *arguments: Any, changing: int = 1) -> None:
        """Take a kernel through `count` steps. It stops when the next one might not find memory."""
        done = 0
        while done < count:
            self.reserve((changing - 1) * STEP_CHUNKS * CHUNK_WORDS)
            done = kernel(self.memory, *arguments, done)

    def reserve(self, words: int) -> None:
        """Untouched pages cost no memory. So the arena grows in large steps, and soon to its whole limit."""
        arena, buckets = self.memory
        chunks = (words + words // 16) // CHUNK_WORDS + STEP_CHUNKS + 1
        if (lacking := chunks - int(arena[SPARE_CHUNKS])) <= 0:
            return
        size = len(arena) + lacking * CHUNK_WORDS
        if size > _MAX_WORDS:
            raise HithertoError("the history in use at one time would pass 32 GB; use more shards")
        whole = min(self._limit_bytes // 8 * 5 // 4 or _USUAL_WORDS, 64 * size) if size > _SMALL_WORDS else 0
        size = max(size * (4 if size < 8 * _SMALL_WORDS else 2), whole)
        added = (min(size, _MAX_WORDS) - len(arena)) // CHUNK_WORDS
        grown, top = np.zeros(len(arena) + added * CHUNK_WORDS), int(arena[TOP])
        grown[:top] = arena[:top]
        grown[SPARE_CHUNKS] += added
        self.memory = Memory(grown, buckets)

    def fetch_leaves(self, rows: int, *arguments: Any) -> None:
        """Before `advance` gets these arguments. Without a store, every leaf is there."""

    def settle(self) -> None:
        """Between batches, when no address is held: close the gaps that records left, if they are many."""
        if 8 * self.memory.arena[VACATED] > max(self.nbytes / 3, 8 * _SMALL_WORDS):
            self._evict(0)

    def _touched(self, table: KeyTable, keys: Keys, found: Addresses, first: Addresses) -> None:
        """Told of the rows that were the first to touch a record, as `records.locate` lists them."""

    def _evicted(self, keys: Keys) -> None:
        """Told of the keys that have left."""

    def _evict(self, target_bytes: int) -> None:
        """Pass over each record at most once, so those that every batch needs stay whatever their size."""
        last, keys = self.memory.arena[OPEN], np.empty((CHUNK_WORDS // records.SECTIONS + 1, 2), np.uint64)
        chunk = RESERVED - 1
        while self.nbytes > target_bytes and chunk != last:
            self.reserve(0)
            chunk = self.memory.arena[OLDEST]
            self._evicted(keys[: empty_oldest_chunk(self.memory, keys)])

    def _clear(self) -> None:
        last_page, self.memory = self.memory.arena[LAST_PAGE], _empty_memory()
        self.memory.arena[LAST_PAGE] = last_page


def _empty_memory() -> Memory:
    return Memory(new_arena(), np.zeros(16, np.uint64))
