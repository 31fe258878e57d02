"""Hashes of keys, and the growth of a table that is probed by them."""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_app.batch.jit import kernel, subroutine
from stream_app.batch.keys import Keys

LOW_HALF = uint64(0xFFFFFFFF)
HALF = uint64(32)
_LARGE = 1 << 21  # keys; a smaller table grows in longer steps
AHEAD = 16  # rows between asking memory for a bucket and reading it


def with_buckets(buckets: NDArray[np.uint64], keys: int, frugal: bool) -> NDArray[np.uint64]:
    """The table, or a larger one if it would be too full. A bucket is 32 bits of a hash and 32 of a value."""
    if 5 * keys <= 3 * len(buckets):
        return buckets
    grown = np.zeros(1 << (keys * (2 if frugal or keys > _LARGE else 4)).bit_length(), uint64)
    _rehash(buckets, grown)
    return grown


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
def _rehash(old: NDArray[np.uint64], buckets: NDArray[np.uint64]) -> None:
    for index in range(len(old)):
        if old[index] != 0:
            at = home_of(old[index] >> HALF, buckets)
            while buckets[at] != 0:
                at = (at + uint64(1)) & uint64(len(buckets) - 1)
            buckets[at] = old[index]
