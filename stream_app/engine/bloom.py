"""A Bloom filter of the keys that have left the cache, so that the store is not asked for new ones."""

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_app.batch.jit import kernel
from stream_app.batch.keys import Keys
from stream_app.engine.hashing import home_of, row_hash


class BloomFilter:
    """Its size is fixed. Beyond some eight keys a word, it lets more and more of the others through."""

    def __init__(self, words: int) -> None:
        self._words = np.zeros(max(words, 1), uint64)
        self._empty = True

    @property
    def nbytes(self) -> int:
        return self._words.nbytes

    def add(self, keys: Keys) -> None:
        self._empty = False
        _sift(self._words, keys, True, np.empty(len(keys), bool))

    def may_hold(self, keys: Keys) -> NDArray[np.bool_]:
        held = np.zeros(len(keys), bool)
        if not self._empty:
            _sift(self._words, keys, False, held)
        return held


@kernel
def _sift(words: NDArray[np.uint64], keys: Keys, adding: bool, held: NDArray[np.bool_]) -> None:
    for row in range(len(keys)):
        hashed = row_hash(keys, row)
        at, bits = home_of(hashed, words), uint64(0)
        mixed = (keys[row, 0] ^ keys[row, 1] ^ hashed) * uint64(0x9E3779B97F4A7C15)
        for shift in range(40, 64, 6):
            bits |= uint64(1) << ((mixed >> uint64(shift)) & uint64(63))
        held[row] = words[at] & bits == bits
        if adding:
            words[at] |= bits
