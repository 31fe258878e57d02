"""Writing one JSON object for each row of a batch, without making a Python object for each."""

import math
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy import uint64

from stream_app.batch.columns import Column, Columns, Numbers, Text, length
from stream_app.batch.jit import copy_bytes, int64, kernel, subroutine
from stream_app.batch.packed import Bytes, Packed, Sizes
from stream_app.values.times import format_times

_encode_lines = msgspec.json.Encoder().encode_lines
_NEWLINE = ord("\n")  # compact JSON holds none, so it marks gaps and ends values
_WORDS, _WORD_STARTS = np.frombuffer(b"falsetruenull", np.uint8), np.array([0, 5, 9, 13])
_MINUS, _POINT, _ZERO = map(uint64, b"-.0")
_TEN = uint64(10)
_ENCODED, _NUMBER, _COUNT, _FLAG = range(4)  # the forms of a value
_FORMS = {"number": _NUMBER, "count": _COUNT, "bool": _FLAG}
_MOST_BYTES = 20  # that `_write` takes


class Lines(NamedTuple):
    """What msgspec has encoded: the long numbers, and then each other column."""

    text: Bytes
    starts: Sizes
    first_other: int


class Gap:
    """Stands for a column's value. The kind is a field type, `count`, or `json` for text that already is."""

    def __init__(self, column: str, kind: str) -> None:
        self.column, self.kind = column, kind


class Template:
    """A message's fixed text is encoded once. A kernel writes short numbers, and msgspec the other values.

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
        self._numeric = [gap for gap in gaps if gap.kind in _FORMS]
        self._others = [gap for gap in gaps if gap.kind not in _FORMS]
        columns = {gap: number for some in (self._numeric, self._others) for number, gap in enumerate(some)}
        places = np.flatnonzero(self._text == _NEWLINE)
        self._gaps = np.column_stack(
            [places, [(_FORMS.get(gap.kind, _ENCODED), columns[gap]) for gap in gaps]]
        )
        self._forms = np.array([_FORMS[gap.kind] for gap in self._numeric], np.int64)

    def fill(self, batch: Columns) -> Packed:
        """Floats read back to the same bits."""
        rows = length(batch)
        numbers = np.array([batch[gap.column] for gap in self._numeric], np.float64).reshape(
            len(self._forms), rows
        )
        long = np.empty(numbers.size)
        values = long[: _list_long(self._forms, numbers, long)].tolist()
        first_other = len(values)
        for gap in self._others:
            values += _plain(batch[gap.column], gap.kind)
        lines = Lines(
            np.frombuffer(_encode_lines(values), np.uint8), np.empty(len(values) + 1, np.int64), first_other
        )
        out = np.empty(len(lines.text) + rows * len(self._text) + _MOST_BYTES * numbers.size, np.uint8)
        starts, sizes = np.empty(rows, np.int64), np.empty(rows, np.int64)
        _splice(self._text, self._gaps, lines, numbers, out, starts, sizes)
        return Packed(out[: sizes.sum()], starts, sizes)


def _plain(column: Column, kind: str) -> list[Any]:
    """Python values for a column of text or times."""
    if not isinstance(column, Text):
        return format_times(column)
    texts = column.to_list()
    return [text and msgspec.Raw(text) for text in texts] if kind == "json" else texts


@subroutine
def _thousandths(value: float) -> int:
    """Of a number that three decimals spell exactly, and so as briefly as can be; otherwise -1."""
    scaled = np.rint(abs(value) * 1000)
    return int64(scaled) if scaled < 1e15 and scaled / 1000 == abs(value) else int64(-1)


@kernel
def _list_long(forms: Sizes, numbers: Numbers, long: Numbers) -> int:
    """Row by row, the numbers that are left to msgspec."""
    count = 0
    for row in range(numbers.shape[1]):
        for column in range(len(numbers)):
            long[count] = value = numbers[column, row]
            count += forms[column] == _NUMBER and math.isfinite(value) and _thousandths(value) < 0
    return count


@kernel
def _splice(
    text: Bytes, gaps: Sizes, lines: Lines, numbers: Numbers, out: Bytes, starts: Sizes, sizes: Sizes
) -> None:
    """A gap is a place in the text, a form, and a column of `numbers` or of those that are _ENCODED."""
    cells, line = lines.starts, uint64(1)
    cells[0] = 0
    for at in range(len(lines.text)):
        cells[line] = at + 1
        line += uint64(lines.text[at] == _NEWLINE)
    size = next_long = int64(0)
    for row in range(len(starts)):
        starts[row], done = size, 0
        for gap in range(len(gaps)):
            place, form, column = gaps[gap, 0], gaps[gap, 1], gaps[gap, 2]
            size, done = copy_bytes(text, done, place, out, size), place + 1
            cell = lines.first_other + column * len(starts) + row
            if form != _ENCODED:
                end = _write(form, numbers[uint64(column), uint64(row)], out, size)
                if end > size:
                    size = end
                    continue
                cell, next_long = next_long, next_long + 1
            size = copy_bytes(lines.text, cells[uint64(cell)], cells[uint64(cell + 1)] - 1, out, size)
        size = copy_bytes(text, done, len(text), out, size)
        sizes[row] = size - starts[row]


@subroutine
def _write(form: int, value: float, out: Bytes, at: int) -> int:
    """The bytes that msgspec would write, and where they end; nothing for a long number."""
    if form == _FLAG or not math.isfinite(value):
        word = 2 if form != _FLAG else (value != 0) + (value != value)
        return copy_bytes(_WORDS, _WORD_STARTS[word], _WORD_STARTS[word + 1], out, at)
    digits = _thousandths(value) if form == _NUMBER else int64(abs(value))
    if digits < 0:
        return at
    out[uint64(at)] = _MINUS
    if form == _COUNT:
        return _write_whole(uint64(digits), out, at + (value <= -1))
    at = _write_whole(uint64(digits) // uint64(1000), out, at + (math.copysign(1.0, value) < 0))
    decimals = uint64(digits) % uint64(1000)
    tenths, hundredths, last = decimals // uint64(100), decimals // _TEN % _TEN, decimals % _TEN
    out[uint64(at)], out[uint64(at + 1)] = _POINT, _ZERO + tenths
    out[uint64(at + 2)], out[uint64(at + 3)] = _ZERO + hundredths, _ZERO + last
    return at + (4 if last else 3 if hundredths else 2)


@subroutine
def _write_whole(number: uint64, out: Bytes, start: int) -> int:
    end, rest = start + 1, number // _TEN
    while rest:
        end, rest = end + 1, rest // _TEN
    for at in range(end - 1, start - 1, -1):
        out[uint64(at)], number = _ZERO + number % _TEN, number // _TEN
    return end
