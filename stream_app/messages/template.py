"""Writing one JSON object for each row of a batch, without making a Python object for each."""

from typing import Any

import msgspec
import numpy as np
from numpy import uint64

from stream_app.batch.columns import Column, Columns, Numbers, Text, length
from stream_app.batch.jit import copy_bytes, kernel
from stream_app.batch.packed import Bytes, Packed, Sizes
from stream_app.values.rule import FEW
from stream_app.values.times import format_times

_encode_lines = msgspec.json.Encoder().encode_lines
_NEWLINE = ord("\n")  # compact JSON holds none, so it marks gaps and ends values
_WORDS, _WORD_STARTS = np.frombuffer(b"falsetruenull", np.uint8), np.array([0, 5, 9, 13])


class Gap:
    """Stands for a column's value. The kind is a field type, `count`, or `json` for text that already is."""

    def __init__(self, column: str, kind: str) -> None:
        self.column, self.kind = column, kind


class Template:
    """The keys and constants of a message are encoded once, and its values a column at a time.

    >>> template = Template({"kind": "fruit", "name": Gap("name", "text"), "ripe": Gap("ripe", "bool")})
    >>> list(template.fill({"name": Text(["fig", "plum"]), "ripe": np.array([1.0, np.nan])}))
    [b'{"kind":"fruit","name":"fig","ripe":true}', b'{"kind":"fruit","name":"plum","ripe":null}']
    """

    def __init__(self, message: dict[str, Any]) -> None:
        gaps: list[Gap] = []

        def mark(gap: Gap) -> msgspec.Raw:
            gaps.append(gap)
            return msgspec.Raw(b"\n")

        self._text = np.frombuffer(msgspec.json.encode(message, enc_hook=mark), np.uint8)
        self._flags = [gap for gap in gaps if gap.kind == "bool"]
        self._cells = [gap for gap in gaps if gap.kind != "bool"]
        columns = {gap: number for number, gap in enumerate(self._cells)}
        columns |= {gap: ~number for number, gap in enumerate(self._flags)}
        self._gaps = np.column_stack([np.flatnonzero(self._text == _NEWLINE), [columns[gap] for gap in gaps]])

    def fill(self, batch: Columns) -> Packed:
        """Floats read back to the same bits."""
        rows = length(batch)
        values: list[Any] = []
        for gap in self._cells:
            column = batch[gap.column]
            values += column.tolist() if gap.kind == "number" else _plain(column, gap.kind)
        lines = np.frombuffer(_encode_lines(values), np.uint8)
        flags = np.array([batch[gap.column] for gap in self._flags]).reshape(len(self._flags), rows)
        out = np.empty(len(lines) + rows * (len(self._text) + len("false") * len(flags)), np.uint8)
        starts, sizes = np.empty(rows, np.int64), np.empty(rows, np.int64)
        _splice(self._text, self._gaps, lines, np.empty(len(values) + 1, np.int64), flags, out, starts, sizes)
        return Packed(out, starts, sizes)


def _plain(column: Column, kind: str) -> list[Any]:
    """Python values for a column of text, times or counts."""
    if isinstance(column, Text):
        texts = column.to_list()
        return [text and msgspec.Raw(text) for text in texts] if kind == "json" else texts
    if kind == "time":
        return format_times(column)
    if len(column) < FEW or np.isnan(column).any():
        return [int(value) if value == value else None for value in column.tolist()]
    return column.astype(np.int64).tolist()


@kernel
def _splice(
    text: Bytes,
    gaps: Sizes,
    lines: Bytes,
    cells: Sizes,
    flags: Numbers,
    out: Bytes,
    starts: Sizes,
    sizes: Sizes,
) -> None:
    """A gap is a place in the text and a column: one of those laid end to end in `lines`, or of `flags`."""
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
