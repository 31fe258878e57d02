"""Replay in three passes over a temporary file, for history that would not fit in memory.

1. The ordered events are split by key.  2. Each partition is a task.  3. The answers are put back in order.
"""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from itertools import product
from typing import NamedTuple

import numpy as np

from hitherto.training.files.spool import Spool
from hitherto.training.files.threads import ahead
from hitherto.training.progress import progress
from stream_app.batch.columns import LATE, Columns
from stream_app.engine import History, derive
from stream_app.engine.partitions import MAX_PARTITIONS, KeyGroup
from stream_app.engine.plan import Plan
from stream_app.spec import Spec, parse_spec

MEMORY_EVENTS = 16_000_000  # rows times series. Beyond this, history could pass a gigabyte
PARTITION_EVENTS = 4_000_000
MIN_PARTITIONS = 8
_EVENTS = "events"


class Task(NamedTuple):
    """One partition of one key's features. It is all that another machine needs to know."""

    spec: str
    partitions: int
    group: int
    partition: int

    def run(self, pieces: Iterable[Columns]) -> Iterator[Columns]:
        group = KeyGroup.all_of(parse_spec(self.spec), self.partitions)[self.group]
        return group.answer(self.partition, pieces)


class Executor(NamedTuple):
    run: Callable[[Task, Iterable[Columns]], Iterable[Columns]] = Task.run
    width: int = os.cpu_count() or 1  # tasks at a time


def recorded_events(spec: Spec, rows: float) -> float:
    return rows * len(Plan(spec, spec.prior_features).series)


def in_partitions(
    spec: Spec, admitted: Iterable[Columns], rows: float, executor: Executor
) -> Generator[Columns]:
    """What an Engine gives for these batches. `rows` is an estimate, which changes no result."""
    wanted = recorded_events(spec, rows) / max(len(KeyGroup.all_of(spec, 1)), 1) / PARTITION_EVENTS
    partitions = int(min(max(wanted, MIN_PARTITIONS, executor.width), MAX_PARTITIONS))
    groups, prepare = KeyGroup.all_of(spec, partitions), History(spec).prepare
    tasks = [Task(spec.text, partitions, *pair) for pair in product(range(len(groups)), range(partitions))]
    with closing(Spool()) as kept:
        with closing(Spool()) as asked:
            for batch in admitted:
                prepared, places = prepare(batch), []
                for number, group in enumerate(groups):
                    pieces, where = group.split(prepared)
                    places.append(where)
                    for partition, piece in enumerate(pieces):
                        asked.put((number, partition), piece)
                kept.put(_EVENTS, (batch, places))
            _run(tasks, executor, asked, kept)
        with closing(ahead(_joined(spec, groups, partitions, kept))) as joined:
            yield from joined


def _run(tasks: list[Task], executor: Executor, asked: Spool, answered: Spool) -> None:
    wanted = True

    def run(task: Task) -> None:
        queue = task.group, task.partition
        for answer in executor.run(task, asked.drain(queue)):
            if not wanted:
                return
            answered.put(queue, answer)

    with ExitStack() as stack:
        advance = stack.enter_context(progress("Computing history", len(tasks)))
        threads = ThreadPoolExecutor(executor.width, "partition")
        stack.callback(threads.shutdown, cancel_futures=True)
        try:
            for done in as_completed([threads.submit(run, task) for task in tasks]):
                done.result()
                advance(1)
        finally:
            wanted = False


def _joined(spec: Spec, groups: list[KeyGroup], partitions: int, kept: Spool) -> Generator[Columns]:
    answers = [
        [kept.drain((number, partition)) for partition in range(partitions)] for number in range(len(groups))
    ]
    for batch, places in kept.drain(_EVENTS):
        # Without history, only the stream's time can make a transaction late.
        prior = {} if groups else History(spec).advance(batch)
        for group, queues, where in zip(groups, answers, places, strict=True):
            some = group.join(list(map(next, queues)), where)
            prior |= some | {LATE: np.maximum(some[LATE], prior.get(LATE, 0.0))}
        yield derive(spec, batch, prior)
