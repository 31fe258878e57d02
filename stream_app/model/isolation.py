"""Keeping one row's failure from the rest of its batch."""

from collections.abc import Callable

import numpy as np

from stream_app.columns import Columns, take


def isolate(
    function: Callable[[Columns], np.ndarray], rows: Columns, out: np.ndarray
) -> dict[int, Exception]:
    """Write `function(rows)` to `out`, halving a batch that raises. Returns the rows that raise alone.

    Running out of memory is no row's fault, and would not happen again in a replay, so it is not caught.
    """
    try:
        out[:] = function(rows)
    except MemoryError:
        raise
    except Exception as error:
        if len(out) <= 1:
            return dict.fromkeys(range(len(out)), error.with_traceback(None))
    else:
        return {}
    half = len(out) // 2
    first = isolate(function, take(rows, slice(half)), out[:half])
    second = isolate(function, take(rows, slice(half, None)), out[half:])
    return first | {half + row: error for row, error in second.items()}
