"""A hash table that numbers keys in the order of their arrival."""

import sys

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_app.batch.jit import int64, kernel, prefetch, subroutine
from stream_app.batch.keys import Keys

Slots = NDArray[np.int64]

LOW_HALF = uint64(0xFFFFFFFF)
HALF = uint64(32)
_LARGE = 1 << 18  # keys; a smaller table grows in longer steps
AHEAD = 16  # rows between asking memory for a bucket and reading it


def with_room[A: np.ndarray](array: A, used: int, needed: int) -> A:
    """The array, or a longer copy. Untouched pages cost no memory, so it grows in large steps."""
    if needed <= len(array):
        return array
    grown = np.zeros((needed * (8 if array.nbytes < 1 << 26 else 2), *array.shape[1:]), array.dtype)
    grown[:used] = array[:used]
    return grown  # type: ignore[return-value]


def with_buckets(buckets: NDArray[np.uint64], keys: int) -> NDArray[np.uint64]:
    """The table, or a larger one if it would be too full. A bucket is 32 bits of a hash and 32 of a value."""
    if 5 * keys <= 3 * len(buckets):
        return buckets
    grown = np.zeros(1 << (keys * (4 if keys < _LARGE else 2)).bit_length(), uint64)
    _rehash(buckets, grown)
    return grown


class Index:
    def __init__(self, horizon: int = sys.maxsize) -> None:
        """A key that is more than `horizon` new keys old counts as new again."""
        self.count = 0
        self.keys = np.zeros((0, 2), uint64)
        self._horizon = horizon
        self._buckets = np.zeros(16, uint64)  # each value is a slot plus one

    def locate(self, keys: Keys, slots: Slots) -> None:
        """Fill in each key's slot, giving new keys the next ones. A missing key gets -1."""
        needed = self.count + len(keys)
        self.keys = with_room(self.keys, self.count, needed)
        self._buckets = with_buckets(self._buckets, needed)
        self.count = _locate(self._buckets, self.keys, self.count, self._horizon, keys, slots)


@subroutine
def hash_of(first: uint64, second: uint64) -> uint64:
    """32 bits, from the two words of a key."""
    mixed = (first ^ (first >> HALF)) * uint64(0x9E3779B97F4A7C15) + second
    mixed = (mixed ^ (mixed >> HALF)) * uint64(0xD6E8FEB86659FD93)
    return ((mixed ^ (mixed >> HALF)) * uint64(0xD6E8FEB86659FD93)) >> HALF


@subroutine
def row_hash(keys: Keys, row: int) -> uint64:
    return hash_of(keys[row, 0], keys[row, 1])


@subroutine
def home_of(hashed: uint64, buckets: NDArray[np.uint64]) -> uint64:
    """By the top bits, so that rehashing walks both tables from end to end."""
    return (hashed * uint64(len(buckets))) >> HALF


@kernel
def _locate(
    buckets: NDArray[np.uint64], known: Keys, count: int, horizon: int, keys: Keys, slots: Slots
) -> int:
    mask = uint64(len(buckets) - 1)
    for row in range(len(keys)):
        if row + AHEAD < len(keys):
            prefetch(buckets, int64(home_of(row_hash(keys, row + AHEAD), buckets)))
            nearer = buckets[home_of(row_hash(keys, row + AHEAD // 2), buckets)] & LOW_HALF
            prefetch(known, 2 * int64(nearer) - 2)
        if keys[row, 1] == 0:
            slots[row] = -1
            continue
        hashed = row_hash(keys, row)
        at, slot = home_of(hashed, buckets), -1
        while buckets[at] != 0:
            if buckets[at] >> HALF == hashed:
                other = int64(buckets[at] & LOW_HALF) - 1
                if known[other, 0] == keys[row, 0] and known[other, 1] == keys[row, 1]:
                    slot = other
                    break
            at = (at + uint64(1)) & mask
        if slot < 0 or count - slot > horizon:
            slot, count = count, count + 1
            known[slot, 0], known[slot, 1] = keys[row, 0], keys[row, 1]
            buckets[at] = (hashed << HALF) | uint64(count)
        slots[row] = slot
    return count


@kernel
def _rehash(old: NDArray[np.uint64], buckets: NDArray[np.uint64]) -> None:
    for index in range(len(old)):
        if old[index] != 0:
            at = home_of(old[index] >> HALF, buckets)
            while buckets[at] != 0:
                at = (at + uint64(1)) & uint64(len(buckets) - 1)
            buckets[at] = old[index]
