"""Kernels over blocks of CSV. A block always ends with a line feed."""

import nanoarrow
import numpy as np
import polars as pl
from numpy import uint64
from numpy.typing import NDArray

from stream_app.batch.jit import copy_bytes, kernel
from stream_app.batch.packed import Bytes

_NEWLINE, _RETURN, _SPACE, _QUOTE, _MINUS, _DOT, _ZERO = b'\n\r "-.0'
_SKIPPED, _NUMBER, _TEXT = range(3)

# Up to 15 digits and their power of ten are both exact in a float, so one division rounds correctly.
_MAX_DIGITS = 15
_POWERS_OF_TEN = np.array([float(10**power) for power in range(_MAX_DIGITS + 1)])


def regular_lines(block: bytes, delimiter: str, width: int) -> NDArray[np.bool_]:
    """For each line, whether it has `width` cells, tidy quotes and some content."""
    regular = np.empty(len(block), np.bool_)
    return regular[: _mark_regular(np.frombuffer(block, np.uint8), ord(delimiter), width, regular)]


def split_plain(
    block: bytes, delimiter: str, width: int, numeric: set[int], textual: set[int]
) -> dict[int, pl.Series] | None:
    """The columns at these places, if the block is as a program writes it: no quotes, blanks or odd numbers.

    This checks and parses in one pass, at about a third of the cost of `regular_lines` and Polars.
    """
    if b'"' in block or not (block.isascii() or block.decode(errors="ignore").encode() == block):
        return None
    data = np.frombuffer(block, np.uint8)
    roles = np.full(width, _SKIPPED, np.uint8)
    roles[list(numeric)], roles[list(textual)] = _NUMBER, _TEXT
    rows = np.count_nonzero(data == _NEWLINE)
    numbers, spans = np.empty((len(numeric), rows)), np.empty((len(textual), rows, 2), np.uint32)
    if not _split(data, ord(delimiter), roles, numbers, spans):
        return None
    columns = {place: pl.Series(values) for place, values in zip(sorted(numeric), numbers, strict=True)}
    return columns | {
        place: _strings(data, cells) for place, cells in zip(sorted(textual), spans, strict=True)
    }


def _strings(data: Bytes, spans: np.ndarray) -> pl.Series:
    """Polars' own readers would queue behind the threads that write the output."""
    joined, offsets = np.empty(len(data), np.uint8), np.zeros(len(spans) + 1, np.int64)
    _join(data, spans, joined, offsets)
    buffers = [None, offsets, joined[: offsets[-1]].copy()]
    return pl.Series(nanoarrow.c_array_from_buffers(nanoarrow.large_string(), len(spans), buffers))


@kernel
def _split(data: Bytes, delimiter: int, roles: Bytes, numbers: np.ndarray, spans: np.ndarray) -> bool:
    at, one = uint64(0), uint64(1)
    for row in range(numbers.shape[1]):
        number = text = 0
        filled = False
        for place in range(len(roles)):
            start = at
            if roles[place] == _NUMBER:
                negative = data[at] == _MINUS
                at += uint64(negative)
                first, digits, decimals = at, uint64(0), uint64(0)
                while uint64(data[at] - _ZERO) < 10:
                    digits, at = digits * uint64(10) + uint64(data[at] - _ZERO), at + one
                count = at - first
                if data[at] == _DOT and count:
                    at += one
                    while uint64(data[at] - _ZERO) < 10:
                        digits, at = digits * uint64(10) + uint64(data[at] - _ZERO), at + one
                    decimals = at - first - count - one
                if count + decimals > _MAX_DIGITS or (negative and not count):
                    return False
                value = np.int64(digits) / _POWERS_OF_TEN[decimals] if count else np.nan
                numbers[number, row] = -value if negative else value
                number += 1
            else:
                while data[at] != delimiter and data[at] != _NEWLINE and data[at] != _RETURN:
                    at += one
                if at > start and (data[start] <= _SPACE or data[at - one] <= _SPACE):
                    return False
                if roles[place] == _TEXT:
                    spans[text, row, 0], spans[text, row, 1] = start, at
                    text += 1
            filled |= bool(at > start)
            is_last = place == len(roles) - 1
            at += uint64(is_last and data[at] == _RETURN)
            if data[at] != (_NEWLINE if is_last else delimiter):
                return False
            at += one
        if not filled:
            return False
    return True


@kernel
def _join(data: Bytes, spans: np.ndarray, joined: Bytes, offsets: NDArray[np.int64]) -> None:
    for row in range(len(spans)):
        offsets[row + 1] = copy_bytes(data, spans[row, 0], spans[row, 1], joined, offsets[row])


@kernel
def _mark_regular(data: Bytes, delimiter: int, width: int, regular: NDArray[np.bool_]) -> int:
    line, start, cells, filler, quoted, tidy = 0, 0, 1, 0, False, True
    for at in range(len(data)):
        byte = data[at]
        cells += (byte == delimiter) & (not quoted)
        if byte <= _QUOTE:
            filler += byte != delimiter
            if byte == _QUOTE:
                tidy &= quoted or at == start or data[at - 1] == delimiter or data[at - 1] == _QUOTE
                quoted = not quoted
            elif byte == _NEWLINE:
                regular[line] = cells == width and tidy and not quoted and at - start >= width + filler - 1
                line, start, cells, filler, quoted, tidy = line + 1, at + 1, 1, 0, False, True
    return line
