"""A hash table that numbers keys in the order of their arrival."""

import sys

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_app.batch.jit import int64, kernel, prefetch, subroutine
from stream_app.batch.keys import Keys

Slots = NDArray[np.int64]

_LOW = uint64(0xFFFFFFFF)
_HALF = uint64(32)
_LARGE = 1 << 21  # keys; a smaller table grows in longer steps
_AHEAD = 16  # rows between asking memory for a bucket and reading it


def with_room[A: np.ndarray](array: A, used: int, needed: int) -> A:
    """The array, or a longer copy. Untouched pages cost no memory, so it grows in large steps."""
    if needed <= len(array):
        return array
    grown = np.zeros((needed * (8 if array.nbytes < 1 << 26 else 2), *array.shape[1:]), array.dtype)
    grown[:used] = array[:used]
    return grown  # type: ignore[return-value]


class Index:
    def __init__(self, horizon: int = sys.maxsize) -> None:
        """A key that is more than `horizon` new keys old counts as new again."""
        self.count = 0
        self.keys = np.zeros((0, 2), uint64)
        self._horizon = horizon
        self._buckets = np.zeros(16, uint64)  # 32 bits of the hash, then the slot plus one; 0 is empty

    @property
    def nbytes(self) -> int:
        return 16 * self.count + self._buckets.nbytes

    def locate(self, keys: Keys, slots: Slots) -> None:
        """Fill in each key's slot, giving new keys the next ones. A missing key gets -1."""
        needed = self.count + len(keys)
        self.keys = with_room(self.keys, self.count, needed)
        if 5 * needed > 3 * len(self._buckets):
            size = 1 << (needed * (4 if needed < _LARGE else 2)).bit_length()
            old, self._buckets = self._buckets, np.zeros(size, uint64)
            _rehash(old, self._buckets)
        self.count = _locate(self._buckets, self.keys, self.count, self._horizon, keys, slots)


def by_slot(slots: Slots, count: int) -> tuple[Slots, Slots]:
    """An order of rows that brings nearby slots together and keeps each slot's rows in order; their slots."""
    shift = max(count.bit_length() - 14, 0)
    order, ordered = np.empty_like(slots), np.empty_like(slots)
    _counting_sort(slots, shift, np.zeros((count >> shift) + 3, np.int32), order, ordered)
    return order, ordered


@kernel
def _counting_sort(slots: Slots, shift: int, starts: NDArray[np.int32], order: Slots, ordered: Slots) -> None:
    for row in range(len(slots)):
        starts[uint64((slots[row] >> shift) + 2)] += 1
    for group in range(1, len(starts)):
        starts[group] += starts[group - 1]
    for row in range(len(slots)):
        next_place = uint64((slots[row] >> shift) + 1)
        order[uint64(starts[next_place])], ordered[uint64(starts[next_place])] = row, slots[row]
        starts[next_place] += 1


@subroutine
def hash_of(keys: Keys, row: int) -> uint64:
    mixed = (keys[row, 0] ^ (keys[row, 0] >> _HALF)) * uint64(0x9E3779B97F4A7C15) + keys[row, 1]
    mixed = (mixed ^ (mixed >> _HALF)) * uint64(0xD6E8FEB86659FD93)
    return ((mixed ^ (mixed >> _HALF)) * uint64(0xD6E8FEB86659FD93)) >> _HALF


@subroutine
def home_of(hashed: uint64, buckets: NDArray[np.uint64]) -> uint64:
    """By the top bits, so that rehashing walks both tables from end to end."""
    return (hashed * uint64(len(buckets))) >> _HALF


@kernel
def _locate(
    buckets: NDArray[np.uint64], known: Keys, count: int, horizon: int, keys: Keys, slots: Slots
) -> int:
    mask = uint64(len(buckets) - 1)
    for row in range(len(keys)):
        if row + _AHEAD < len(keys):
            prefetch(buckets, int64(home_of(hash_of(keys, row + _AHEAD), buckets)))
            nearer = buckets[home_of(hash_of(keys, row + _AHEAD // 2), buckets)] & _LOW
            prefetch(known, 2 * int64(nearer) - 2)
        if keys[row, 1] == 0:
            slots[row] = -1
            continue
        hashed = hash_of(keys, row)
        at, slot = home_of(hashed, buckets), -1
        while buckets[at] != 0:
            if buckets[at] >> _HALF == hashed:
                other = int64(buckets[at] & _LOW) - 1
                if known[other, 0] == keys[row, 0] and known[other, 1] == keys[row, 1]:
                    slot = other
                    break
            at = (at + uint64(1)) & mask
        if slot < 0 or count - slot > horizon:
            slot, count = count, count + 1
            known[slot, 0], known[slot, 1] = keys[row, 0], keys[row, 1]
            buckets[at] = (hashed << _HALF) | uint64(count)
        slots[row] = slot
    return count


@kernel
def _rehash(old: NDArray[np.uint64], buckets: NDArray[np.uint64]) -> None:
    for index in range(len(old)):
        if old[index] != 0:
            at = home_of(old[index] >> _HALF, buckets)
            while buckets[at] != 0:
                at = (at + uint64(1)) & uint64(len(buckets) - 1)
            buckets[at] = old[index]
