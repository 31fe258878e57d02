"""Keeping one row's failure from the rest of its batch."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from stream_app.batch.columns import Columns, take


def isolate(
    function: Callable[[Columns], np.ndarray], rows: Columns, out: np.ndarray, calls: float = math.inf
) -> dict[int, Exception]:
    """Write `function(rows)` to `out`, halving a batch that raises. Returns the rows that raise alone.

    After `calls` calls, the rest of `out` is left as it is. Running out of memory is no row's fault, and
    would not happen again in a replay, so it is not caught.
    """
    errors = {}
    spans = deque([(0, len(out))])
    while spans and calls > 0:
        start, stop = spans.popleft()
        calls -= 1
        try:
            out[start:stop] = function(rows if stop - start == len(out) else take(rows, slice(start, stop)))
        except MemoryError:
            raise
        except Exception as error:
            if stop - start > 1:
                spans += [(start, (start + stop) // 2), ((start + stop) // 2, stop)]
            else:
                errors[start] = error.with_traceback(None)
    return errors
