"""Progress bars. They are drawn on standard error, and only when that is a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_lock = threading.Lock()


@contextmanager
def progress(
    description: str, total: float | None = None, hidden: bool = False
) -> Iterator[Callable[[float], None]]:
    """Show a bar while the block runs, and give it a function that advances the bar.

    Bars may nest, and may be opened from any thread. Without a total, the bar only shows activity.
    """
    if hidden or not sys.stderr.isatty():
        yield lambda _amount: None
        return
    with _lock:
        display = _display()
        task = display.add_task(printable(description), total=total)
        display.start()
    try:
        yield lambda amount: display.advance(task, amount)
    finally:
        with _lock:
            display.remove_task(task)
            if not display.tasks:
                display.stop()


def printable(text: str) -> str:
    """Text from a user's file, without the characters that would drive a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


@cache
def _display() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )
