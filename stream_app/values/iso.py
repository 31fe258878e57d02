"""ISO 8601 times, read by one kernel so that a file of millions and a single message agree."""

import numpy as np

from stream_app.batch.jit import kernel, subroutine

_ZERO, _DASH, _PLUS, _COLON, _DOT, _COMMA, _SPACE, _T, _Z, _U, _C, _OPEN, _CLOSE = b"0-+:., TZUC[]"
_UPPER = 0xDF
_INVALID = -(10**9)


@subroutine
def _at(data: np.ndarray, position: int, end: int) -> int:
    return np.int64(data[position]) if position < end else 0  # type: ignore[return-value]


@subroutine
def _pair(data: np.ndarray, position: int, end: int) -> int:
    """Two digits, or a large negative number."""
    tens, ones = _at(data, position, end) - _ZERO, _at(data, position + 1, end) - _ZERO
    return 10 * tens + ones if 0 <= tens <= 9 and 0 <= ones <= 9 else _INVALID


@subroutine
def _first_day(year: int, month: int) -> int:
    """Days from 1970-01-01 to the first of a month, counting years from March so that leap days come last."""
    years, months = divmod(12 * year + month - 3, 12)
    return 365 * years + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 - 719_468


@subroutine
def _offset_minutes(data: np.ndarray, position: int, end: int) -> int:
    """The rest of the text as Z, UTC, +05, +0530 or +05:30. Java then names the zone: [Europe/Paris]."""
    if data[end - 1] == _CLOSE:
        while end > position and _at(data, end - 1, end) != _OPEN:
            end -= 1
        end -= end > position
    position += _at(data, position, end) == _SPACE
    mark, size = _at(data, position, end), end - position
    if size == 1 and mark & _UPPER == _Z:
        return 0
    if size == 3 and mark == _U and data[position + 1] == _T and data[position + 2] == _C:
        return 0
    if mark != _PLUS and mark != _DASH:
        return _INVALID
    hours, minutes = _pair(data, position + 1, end), 0
    if size == 5 or (size == 6 and data[position + 3] == _COLON):
        minutes = _pair(data, end - 2, end)
    elif size != 3:
        return _INVALID
    if not (0 <= hours <= 23 and 0 <= minutes <= 59):
        return _INVALID
    return (60 * hours + minutes) * (1 if mark == _PLUS else -1)


@kernel
def read_iso(data: np.ndarray, sizes: np.ndarray, times: np.ndarray, local: np.ndarray) -> int:
    """Read texts laid end to end into epoch microseconds, and return how many are not times (NaN).

    `local` marks those without an offset, which are read as if in UTC. Digits past microseconds are dropped.
    """
    end = failures = 0
    for row in range(len(sizes)):
        start, end = end, end + sizes[row]
        year = 100 * _pair(data, start, end) + _pair(data, start + 2, end)
        marks = 1 if _at(data, start + 4, end) == _DASH else 0  # the basic form has none: 20240101T120000Z
        month, day = _pair(data, start + 4 + marks, end), _pair(data, start + 6 + 2 * marks, end)
        valid = year >= 1 and 1 <= month <= 12 and day >= 1
        # Eight digits alone are a number.
        valid = valid and (data[start + 7] == _DASH if marks else _at(data, start + 8, end) & _UPPER == _T)
        days = _first_day(year, month) + day - 1
        valid = valid and (day <= 28 or days < _first_day(year, month + 1))
        hour = minute = second = micros = offset = 0
        position = start + 8 + 2 * marks
        if valid and position < end:
            hour, minute = _pair(data, position + 1, end), _pair(data, position + 3 + marks, end)
            valid = data[position] == _SPACE or data[position] & _UPPER == _T
            valid = valid and (marks == 0 or _at(data, position + 3, end) == _COLON)
            position += 5 + marks
            if _at(data, position, end) == _COLON if marks else _pair(data, position, end) >= 0:
                second = _pair(data, position + marks, end)
                position += 2 + marks
                if _at(data, position, end) == _DOT or _at(data, position, end) == _COMMA:
                    position += 1
                    worth = 100_000
                    while 0 <= _at(data, position, end) - _ZERO <= 9:
                        micros += worth * (_at(data, position, end) - _ZERO)
                        worth //= 10
                        position += 1
                    valid = valid and worth < 100_000
            if position < end:
                offset = _offset_minutes(data, position, end)
        if valid and 0 <= hour <= 23 and 0 <= minute <= 59 and 0 <= second <= 59 and offset != _INVALID:
            times[row] = (((24 * days + hour) * 60 + minute - offset) * 60 + second) * 1_000_000 + micros
            local[row] = position >= end
        else:
            times[row], local[row] = np.nan, False
            failures += 1
    return failures
