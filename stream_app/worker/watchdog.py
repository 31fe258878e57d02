"""Ends a worker that has stopped making progress, even if its event loop is what is stuck."""

import os
import sys
import threading
from typing import Self

TICK_S = 0.5


class Watchdog:
    """It counts its own ticks and not the clock, so a process that was merely suspended is given its time."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._ticks = 0
        self._beats: dict[str, int] = {}
        self._troubles: dict[str, str] = {}
        self._done = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def beat(self, name: str) -> None:
        self._beats[name] = self._ticks
        self._troubles.pop(name, None)

    def trouble(self, name: str, what: str) -> None:
        """Remember the likely reason, should this be where progress ends."""
        self._troubles[name] = what

    def forget(self, name: str) -> None:
        self._beats.pop(name, None)

    def _watch(self) -> None:
        while not self._done.wait(TICK_S):
            self._ticks += 1
            for name, beat in self._beats.copy().items():
                if (self._ticks - beat) * TICK_S > self._timeout_s:
                    why = self._troubles.get(name, "Kafka is not answering, or the machine is overloaded")
                    print(
                        f"error: {name} made no progress for {self._timeout_s:g} seconds: {why}",
                        file=sys.stderr,
                        flush=True,
                    )
                    os._exit(1)
