"""Overlapping the stages of a replay. Polars and the engine's kernels release the GIL."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

_DEPTH = 3  # keeps both threads busy while one of them grows a table or waits for a core


def ahead[T](items: Generator[T]) -> Generator[T]:
    """The same items, made in another thread while the caller works on earlier ones."""
    with closing(items), ThreadPoolExecutor(1, "ahead") as thread:
        coming = deque(thread.submit(next, items, None) for _ in range(_DEPTH))
        try:
            while (item := coming.popleft().result()) is not None:
                coming.append(thread.submit(next, items, None))
                yield item
        finally:
            thread.shutdown(cancel_futures=True)
