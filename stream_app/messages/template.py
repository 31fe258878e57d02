"""Writing one JSON object for each row of a batch, without making a Python object for each."""

from typing import Any

import msgspec
import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_app.columns import Numbers
from stream_app.jit import copy_bytes, kernel
from stream_app.packed import Bytes, Packed

Places = NDArray[np.int64]

GAP = msgspec.Raw(b"\n")  # compact JSON holds no other line feed

_encoder = msgspec.json.Encoder()
_NEWLINE = ord("\n")
_WORDS, _WORD_STARTS = np.frombuffer(b"falsetruenull", np.uint8), np.array([0, 5, 9, 13])


class Template:
    """The keys and constants of a message are encoded once. Its values are encoded a column at a time.

    >>> template = Template({"name": GAP, "kind": "fruit", "ripe": GAP}, cells=[0], flags=[1])
    >>> list(template.fill(["fig", "plum"], np.array([[1.0, np.nan]])))
    [b'{"name":"fig","kind":"fruit","ripe":true}', b'{"name":"plum","kind":"fruit","ripe":null}']
    """

    def __init__(self, message: dict[str, Any], cells: list[int], flags: list[int]) -> None:
        """`cells` and `flags` number the gap that each of those columns will fill."""
        self._text = np.frombuffer(_encoder.encode(message), np.uint8)
        self._gaps = np.zeros((len(cells) + len(flags), 2), np.int64)
        self._gaps[:, 0] = np.flatnonzero(self._text == _NEWLINE)
        self._gaps[cells, 1], self._gaps[flags, 1] = range(len(cells)), ~np.arange(len(flags))

    def fill(self, cells: list[Any], flags: Numbers) -> Packed:
        """`cells` holds whole columns, one after another. A row of `flags` is a column of 0, 1 or NaN."""
        rows = flags.shape[1]
        lines = np.frombuffer(_encoder.encode_lines(cells), np.uint8)
        out = np.empty(len(lines) + rows * (len(self._text) + len("false") * len(flags)), np.uint8)
        starts, sizes = np.empty(rows, np.int64), np.empty(rows, np.int64)
        _splice(self._text, self._gaps, lines, np.empty(len(cells) + 1, np.int64), flags, out, starts, sizes)
        return Packed(out, starts, sizes)


@kernel
def _splice(
    text: Bytes,
    gaps: Places,
    lines: Bytes,
    cells: Places,
    flags: Numbers,
    out: Bytes,
    starts: Places,
    sizes: Places,
) -> None:
    cells[0], line = 0, uint64(1)
    for at in range(len(lines)):
        cells[line] = at + 1
        line += uint64(lines[at] == _NEWLINE)
    size = 0
    for row in range(len(starts)):
        starts[row], done = size, 0
        for gap in range(len(gaps)):
            place, column = gaps[gap, 0], gaps[gap, 1]
            size, done = copy_bytes(text, done, place, out, size), place + 1
            if column < 0:
                flag = flags[~column, row]
                word = (flag != 0) + (flag != flag)
                size = copy_bytes(_WORDS, _WORD_STARTS[word], _WORD_STARTS[word + 1], out, size)
            else:
                cell = uint64(column * len(starts) + row)
                size = copy_bytes(lines, cells[cell], cells[cell + uint64(1)] - 1, out, size)
        size = copy_bytes(text, done, len(text), out, size)
        sizes[row] = size - starts[row]
