"""Loops for what NumPy lacks: library functions that give the same bits everywhere, and tests on text."""

import math

import numpy as np
from numpy.typing import NDArray

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import kernel

# NumPy picks among vectorised versions of these by processor, and their last bits differ.
LN, LOG1P, LOG10, LOG2, EXP, SIN, COS, ASIN, POWER = range(9)

_ANY, _ONE, _ESCAPE = b"%_\\"


@kernel
def transcendental(operation: int, x: Numbers, y: Numbers, out: Numbers) -> None:
    for row in range(len(out)):
        value = x[min(row, len(x) - 1)]
        if operation == LN:
            value = math.log(value)
        elif operation == LOG1P:
            value = math.log1p(value)
        elif operation == LOG10:
            value = math.log10(value)
        elif operation == LOG2:
            value = np.log2(value)
        elif operation == EXP:
            value = math.exp(value)
        elif operation == SIN:
            value = math.sin(value)
        elif operation == COS:
            value = math.cos(value)
        elif operation == ASIN:
            value = math.asin(value)
        else:
            exponent = y[min(row, len(y) - 1)]
            value = math.nan if math.isnan(value + exponent) else math.pow(value, exponent)
        out[row] = value if math.isfinite(value) else math.nan


@kernel
def like(
    data: NDArray[np.uint8], lengths: NDArray[np.int64], pattern: NDArray[np.uint8], out: Numbers
) -> None:
    end, size = 0, len(pattern)
    for row in range(len(out)):
        at, end = end, end + max(lengths[row], 0)
        step, retry_step, retry_at = 0, -1, 0
        while at < end:
            escaped = step + 1 < size and pattern[step] == _ESCAPE
            if step < size and pattern[step] == _ANY:
                step += 1
                retry_step, retry_at = step, at
                at = end if step == size else at
            elif step < size and pattern[step] == _ONE and data[at] >> 6 != 2:
                step, at = step + 1, at + 1
                while at < end and data[at] >> 6 == 2:  # the rest of a UTF-8 character
                    at += 1
            elif step < size and pattern[step + escaped] == data[at]:
                step, at = step + escaped + 1, at + 1
            elif retry_step >= 0:
                retry_at += 1
                step, at = retry_step, retry_at
            else:
                break
        while step < size and pattern[step] == _ANY:
            step += 1
        out[row] = math.nan if lengths[row] < 0 else 1.0 * (at == end and step == size)
