"""The `hitherto` command, with the event loop's CPU time charged to the worker's stages.

A timer samples a context variable, which every task and connection inherits from the stage that started it.
Usage: python -m benchmarks.staged_worker TOTALS_FILE worker ...
"""

import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

STAGES = ("run_intake", "run_shard", "run_scorer")
SAMPLE_S = 0.004

_stage = ContextVar("stage", default=-1)  # the last total is for everything else


def totals(path: Path) -> np.ndarray:
    """Seconds so far in each of STAGES."""
    return np.fromfile(path)[: len(STAGES)]


def _labelled(number: int, stage: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    async def run(*arguments: Any) -> None:
        _stage.set(number)
        await stage(*arguments)

    run.__name__ = stage.__name__
    return run


def main() -> None:
    from hitherto import cli
    from stream_app.worker import stages

    for number, name in enumerate(STAGES):
        setattr(stages, name, _labelled(number, getattr(stages, name)))
    seconds = np.memmap(sys.argv.pop(1), np.float64, "w+", shape=len(STAGES) + 1)
    charged = time.thread_time()

    def sample(*_: object) -> None:
        nonlocal charged
        before, charged = charged, time.thread_time()
        seconds[_stage.get()] += charged - before

    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, SAMPLE_S, SAMPLE_S)
    try:
        cli.main()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main()
