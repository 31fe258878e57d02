"""The last `horizon` accepted ids of one stream: a ring of their keys, and a hash table of places in it.

The table is in lines of sixteen 32-bit words. A line's first word counts the ids that it sent on to the next
line for want of room. Each other word is 0, or some bits of an id's hash above its place plus one. An id thus
takes 23 bytes, and once the ring is full nothing is ever copied or rebuilt.
"""

from collections.abc import Mapping
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_app.batch.columns import Flags
from stream_app.batch.jit import int64, kernel, prefetch, subroutine
from stream_app.batch.keys import Keys
from stream_app.engine.hashing import AHEAD, HALF, LOW_HALF, row_hash
from stream_app.engine.store import Change
from stream_app.errors import StateDamaged

IDS_PER_RECORD = 120
_LINE, _IDS_PER_LINE = 16, 10  # words; and the most ids that a line has on average


class _Ring(NamedTuple):
    keys: Keys  # the id numbered n is at n % len(keys)
    lines: NDArray[np.uint32]
    places: int  # a mask of the bits of a word that hold a place
    horizon: int


class RecentIds:
    """Stored in numbered records."""

    def __init__(self, prefix: bytes, horizon: int) -> None:
        self._prefix, self._horizon = prefix, horizon
        self._most = (horizon // IDS_PER_RECORD + 2) * IDS_PER_RECORD
        self._held = self._saved = range(0)  # the ids in the ring and in the store, by their numbers
        self._ring = self._new_ring(0)

    def add(self, keys: Keys) -> NDArray[np.intp]:
        """Remember the new ids, and return the rows of the others."""
        held, old = self._held, self._ring.keys
        if len(old) < min(held.stop + len(keys), self._most):
            self._ring = self._new_ring(held.stop + len(keys))
            _add(self._ring, old[: held.stop], 0, 0, False, np.empty(held.stop, bool))
        repeated = np.empty(len(keys), bool)
        stop = _add(self._ring, keys, held.start, held.stop, True, repeated)
        self._held = range(max(held.start, stop - len(self._ring.keys)), stop)
        return repeated.nonzero()[0]

    def changes(self) -> list[Change]:
        saved, needed, ring = self._saved, self._needed(), self._ring.keys
        if needed.stop == saved.stop:
            return []
        self._saved = needed
        stale = range(saved.start, min(saved.stop, needed.start), IDS_PER_RECORD)
        fresh = range(
            max(needed.start, saved.stop - saved.stop % IDS_PER_RECORD), needed.stop, IDS_PER_RECORD
        )
        return [(self._key(first), None) for first in stale] + [
            (
                self._key(first),
                ring[first % len(ring) :][: min(needed.stop - first, IDS_PER_RECORD)].tobytes(),
            )
            for first in fresh
        ]

    def restore(self, records: Mapping[bytes, bytes]) -> None:
        if not (names := sorted(key for key in records if key.startswith(self._prefix))):
            return
        first, blocks = int.from_bytes(names[0][len(self._prefix) :][:8]), [records[n] for n in names]
        if names != [self._key(first + IDS_PER_RECORD * number) for number in range(len(names))]:
            raise StateDamaged("a block of the stored ids is missing")
        *full, last = map(len, blocks)
        if set(full) - {16 * IDS_PER_RECORD} or last % 16 or not 0 < last <= 16 * IDS_PER_RECORD:
            raise StateDamaged("a block of the stored ids has the wrong length")
        self._held = self._saved = range(first, first + IDS_PER_RECORD * len(full) + last // 16)
        if self._saved != self._needed() or first >= 2**62:
            raise StateDamaged("the stored ids are not all of those that were accepted")
        self._ring, stop = self._new_ring(self._most if first else self._held.stop), first
        for some in batched(blocks, 1000, strict=False):
            keys = np.frombuffer(bytearray().join(some), uint64).reshape(-1, 2)
            stop = _add(self._ring, keys, first, stop, False, np.empty(len(keys), bool))

    def _new_ring(self, ids: int) -> _Ring:
        size = min((6 * ids // IDS_PER_RECORD + 1) * IDS_PER_RECORD, self._most)
        lines = np.zeros(_LINE * (size // _IDS_PER_LINE + 1), np.uint32)
        lines = lines[-lines.ctypes.data // 4 % _LINE :][: len(lines) - _LINE]  # each in one cache line
        return _Ring(np.zeros((size, 2), uint64), lines, (1 << size.bit_length()) - 1, self._horizon)

    def _needed(self) -> range:
        first = max(self._held.stop - self._horizon, 0)
        return range(first - first % IDS_PER_RECORD, self._held.stop)

    def _key(self, first: int) -> bytes:
        return self._prefix + first.to_bytes(8)


@kernel
def _add(ring: _Ring, keys: Keys, first: int, stop: int, checking: bool, repeated: Flags) -> int:
    """Add to the ids numbered from `first` up to `stop`, and return the next number."""
    size, place = len(ring.keys), stop % len(ring.keys)
    for row in range(len(keys)):
        if row + AHEAD < len(keys):
            prefetch(ring.lines, _sign(ring, keys, row + AHEAD)[0])
            if stop - first >= size > place + AHEAD:
                prefetch(ring.lines, _sign(ring, ring.keys, place + AHEAD)[0])
        line, sign = _sign(ring, keys, row)
        missing = checking and keys[row, 1] == 0
        repeated[row] = checking and not missing and _holds(ring, line, sign, keys, row, place)
        if missing or repeated[row]:
            continue
        if stop - first >= size:
            old_line, old_sign = _sign(ring, ring.keys, place)
            _replace(ring.lines, old_line, old_sign | place + 1, int64(0), int64(-1))
        ring.keys[place, 0], ring.keys[place, 1] = keys[row, 0], keys[row, 1]
        _replace(ring.lines, line, int64(0), sign | place + 1, int64(1))
        stop, place = stop + 1, place + 1 if place + 1 < size else 0
    return stop


@subroutine
def _sign(ring: _Ring, keys: Keys, row: int) -> tuple[int, int]:
    """Where an id's line starts, and the bits of its hash that its word has."""
    hashed = row_hash(keys, row)
    line = int64(hashed * uint64(len(ring.lines) // _LINE) >> HALF)
    return line * _LINE, int64(hashed * uint64(0x9E3779B1) & LOW_HALF) & ~ring.places


@subroutine
def _holds(ring: _Ring, line: int, sign: int, keys: Keys, row: int, next_place: int) -> bool:
    for _ in range(len(ring.lines) // _LINE):
        for at in range(line + 1, line + _LINE):
            word = int64(ring.lines[uint64(at)])
            if word & ~ring.places == sign and word:
                place = (word & ring.places) - 1
                same = ring.keys[place, 0] == keys[row, 0] and ring.keys[place, 1] == keys[row, 1]
                if same and (next_place - 1 - place) % len(ring.keys) < ring.horizon:
                    return True
        if not ring.lines[uint64(line)]:
            break
        line = line + _LINE if line + _LINE < len(ring.lines) else 0
    return False


@subroutine
def _replace(lines: NDArray[np.uint32], line: int, old: int, new: int, passing: int) -> None:
    """The first such word from this line on, adding `passing` to the count of each line before it."""
    while True:
        for at in range(line + 1, line + _LINE):
            if lines[uint64(at)] == old:
                lines[uint64(at)] = new
                return
        lines[uint64(line)] += passing
        line = line + _LINE if line + _LINE < len(lines) else 0
