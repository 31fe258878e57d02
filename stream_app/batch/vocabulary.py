"""Finding values in a fixed list, a column at a time."""

import numpy as np

from stream_app.batch.columns import Column, keys_of
from stream_app.batch.jit import kernel

_MIX = np.uint64(0x9E3779B97F4A7C15)


class Vocabulary:
    """Values numbered from 0, then one code for a missing value and one for any other."""

    def __init__(self, values: Column) -> None:
        self._keys = np.vstack([keys_of(values), np.zeros((1, 2), np.uint64)])
        self._slots = np.full(1 << (4 * len(self._keys)).bit_length(), len(self._keys), dtype=np.int64)
        _probe(self._keys, self._keys, self._slots, True, np.empty(len(self._keys), dtype=np.int64))

    def codes(self, column: Column) -> np.ndarray:
        keys = keys_of(column)
        codes = np.empty(len(keys), dtype=np.int64)
        _probe(keys, self._keys, self._slots, False, codes)
        return codes


@kernel
def _probe(keys: np.ndarray, known: np.ndarray, slots: np.ndarray, insert: bool, codes: np.ndarray) -> None:
    """Look keys up in an open-addressed table whose empty slots hold `len(known)`."""
    last = len(slots) - 1
    for row in range(len(keys)):
        low, high = keys[row, 0], keys[row, 1]
        mixed = (low * _MIX ^ high) * _MIX
        slot = np.int64((mixed ^ mixed >> np.uint64(32)) * _MIX >> np.uint64(32)) & last
        code = slots[slot]
        while code < len(known) and (known[code, 0] != low or known[code, 1] != high):
            slot = (slot + 1) & last
            code = slots[slot]
        if insert:
            slots[slot] = row
        codes[row] = code
