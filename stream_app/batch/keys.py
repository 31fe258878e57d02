"""Fixed-width identities for values, so that kernels never handle strings.

A key is two 64-bit words. Text of up to 15 bytes is held as it is. Longer text and compound keys are
held as 120 bits of SipHash-1-3. The top byte says which, and a missing value is all zeros. Keys name stored
state, so a change here is a change of the state format.
"""

from collections.abc import Sequence

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_app.batch.jit import kernel, subroutine

Keys = NDArray[np.uint64]
_State = tuple[uint64, uint64, uint64, uint64]

_HASHED = uint64(0xFF << 56)
_NUMBER = uint64(0xFE << 56)
_START = (
    uint64(0x736F6D6570736575),
    uint64(0x646F72616E646F6D ^ 0xEE),
    uint64(0x6C7967656E657261),
    uint64(0x7465646279746573),
)


def text_keys(data: NDArray[np.uint8], lengths: NDArray[np.int64]) -> Keys:
    """Keys of UTF-8 strings laid end to end; a length of -1 is a missing value."""
    keys = np.empty((len(lengths), 2), uint64)
    _text_keys(data, lengths, keys)
    return keys


def number_keys(values: NDArray[np.float64]) -> Keys:
    keys = np.full((len(values), 2), _NUMBER)
    keys[:, 0] = (values + 0.0).view(uint64)  # adding zero turns -0.0 into 0.0
    keys[np.isnan(values)] = 0
    return keys


def compound_keys(parts: Sequence[Keys]) -> Keys:
    """One key for several values; missing where any of them is."""
    keys = parts[0]
    for part in parts[1:]:
        left, keys = keys, np.empty_like(keys)
        _pair_keys(left, part, keys)
    return keys


@subroutine
def _rotate(word: uint64, bits: int) -> uint64:
    return (word << uint64(bits)) | (word >> uint64(64 - bits))


@subroutine
def _absorb(state: _State, word: uint64) -> _State:
    a, b, c, d = state
    d ^= word
    a, c = a + b, c + d
    b, d = _rotate(b, 13) ^ a, _rotate(d, 16) ^ c
    a, c = _rotate(a, 32) + d, c + b
    b, d = _rotate(b, 17) ^ c, _rotate(d, 21) ^ a
    return a ^ word, b, _rotate(c, 32), d


@subroutine
def _finish(state: _State, keys: Keys, row: int) -> None:
    state = (state[0], state[1], state[2] ^ uint64(0xEE), state[3])
    for half in range(2):
        for _ in range(3):
            state = _absorb(state, uint64(0))
        keys[row, half] = state[0] ^ state[1] ^ state[2] ^ state[3]
        state = (state[0], state[1] ^ uint64(0xDD), state[2], state[3])
    keys[row, 1] |= _HASHED


@subroutine
def _word(data: NDArray[np.uint8], start: int, size: int) -> uint64:
    word = uint64(0)
    if start + 8 <= len(data) and size > 0:  # one load and a mask
        for byte in range(8):
            word |= uint64(data[uint64(start) + uint64(byte)]) << uint64(8 * byte)
        return word & (~uint64(0) >> uint64(64 - 8 * min(size, 8)))
    for byte in range(min(size, 8)):
        word |= uint64(data[start + byte]) << uint64(8 * byte)
    return word


@kernel
def _text_keys(data: NDArray[np.uint8], lengths: NDArray[np.int64], keys: Keys) -> None:
    start = 0
    for row in range(len(lengths)):
        size = lengths[row]
        if size < 16:
            keys[row, 0] = _word(data, start, size)
            keys[row, 1] = _word(data, start + 8, size - 8) | (uint64(size + 1) << uint64(56))
        else:
            state = _START
            for done in range(0, size - 7, 8):
                state = _absorb(state, _word(data, start + done, 8))
            tail = _word(data, start + size - size % 8, size % 8)
            _finish(_absorb(state, tail | (uint64(size) << uint64(56))), keys, row)
        start += max(size, 0)


@kernel
def _pair_keys(left: Keys, right: Keys, keys: Keys) -> None:
    for row in range(len(keys)):
        if left[row, 1] == 0 or right[row, 1] == 0:
            keys[row, 0] = keys[row, 1] = 0
            continue
        state = _absorb(_absorb(_START, left[row, 0]), left[row, 1])
        state = _absorb(_absorb(state, right[row, 0]), right[row, 1])
        _finish(_absorb(state, uint64(32 << 56)), keys, row)
