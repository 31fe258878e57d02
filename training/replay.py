"""Running recorded events through the engine."""

import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain, islice
from math import inf

import polars as pl

from hitherto.training import partitioned
from hitherto.training.cluster import executor_on
from hitherto.training.files.conventions import Conventions
from hitherto.training.files.order import OutOfOrder
from hitherto.training.files.rejects import Rejects
from hitherto.training.partitioned import Executor
from hitherto.training.recording import Recording, Sources, Streams
from stream_app.batch.columns import (
    LABEL,
    TIME,
    Columns,
    length,
    to_frame,
)
from stream_app.engine import ROW, Engine
from stream_app.errors import InputError
from stream_app.spec import Spec
from stream_app.storage.rocks import RocksStore


def read_events(
    sources: Sources,
    spec: Spec,
    streams: Streams = None,
    *,
    rejects: Rejects | None = None,
    reports: bool = False,
) -> Iterator[Columns]:
    """Every event in its recorded order. All of the input is checked before the first batch comes.

    Fraud reports are included if a feature reads them, or if `reports` asks for them.
    """
    with _or_warnings(rejects) as rejects:
        yield from Recording(sources, spec, streams, rejects).events(reports=reports)


def replay(
    sources: Sources,
    spec: Spec,
    streams: Streams = None,
    *,
    rejects: Rejects | None = None,
    cluster: str | None = None,
) -> Iterator[Columns]:
    """Each accepted transaction with its features. All of the input is checked before the first batch."""
    with _or_warnings(rejects) as rejects:
        yield from _rows(Recording(sources, spec, streams, rejects), spec, cluster, hopeful=False)


def replay_into[T](
    consume: Callable[[Iterator[Columns]], T],
    sources: Sources,
    spec: Spec,
    streams: Streams = None,
    *,
    rejects: Rejects | None = None,
    conventions: Conventions | None = None,
    cluster: str | None = None,
) -> T:
    """Like `consume(replay(...))`, but in one streaming pass if the input turns out to be sorted.

    If it does not, an exception interrupts `consume`, which is then called again and must start over.
    `conventions` collects how the files turn out to be written.
    """
    with _or_warnings(rejects) as rejects:
        rows = partial(_rows, Recording(sources, spec, streams, rejects, conventions), spec, cluster)
        try:
            with closing(rows(hopeful=True)) as batches:
                return consume(batches)
        except OutOfOrder:
            rejects.reset()
        with closing(rows(hopeful=False)) as batches:
            return consume(batches)


def output_frame(spec: Spec, rows: Columns, added: Mapping[str, str] | None = None) -> pl.DataFrame:
    """The columns that `replay` writes: fields, features, `late` and the label; then any `added` kinds."""
    kinds = {**spec.kinds, **(added or {})}
    columns = {name: rows[name] for name in spec.kinds}
    if len(spec.events.time.fields) > 1 and (name := "_".join(spec.events.time.fields)) not in kinds:
        columns, kinds[name] = {name: rows[TIME]} | columns, "time"
    label = spec.events.label
    if label:
        columns[label] = rows[LABEL] if LABEL in rows else rows[TIME] * float("nan")
    frame = to_frame(columns | {name: rows[name] for name in added or ()}, kinds)
    return frame.with_columns(frame[label].cast(pl.Int8)) if label else frame


def _rows(recording: Recording, spec: Spec, cluster: str | None, hopeful: bool) -> Generator[Columns]:
    recording.require_every_stream()
    if cluster and recording.is_live:
        raise InputError("--cluster needs files: standard input is answered line by line")
    with ExitStack() as stack:
        executor = stack.enter_context(executor_on(cluster)) if cluster else Executor()
        events = stack.enter_context(closing(recording.events(hopeful)))
        batches = chain(list(islice(events, 1)), events)  # the first shows how many rows to expect
        rows, disk = recording.expected_rows, stack.enter_context(RocksStore.temporary())
        # History needs a store only for input whose length nobody knows, and the ledger only for look-ups.
        engine = Engine(
            spec, None if rows else disk, spill=disk if recording.by_id else None, by_id=recording.by_id
        )

        def accepted(step: Callable[[Columns], tuple[Columns, Columns]]) -> Generator[Columns]:
            for result, refused in map(step, batches):
                recording.list_refused(refused)
                del result[ROW]
                if length(result):
                    yield result
            for refused in engine.expired(inf):
                recording.list_refused(refused)

        if cluster or partitioned.recorded_events(spec, rows) > partitioned.MEMORY_EVENTS:
            results = partitioned.in_partitions(spec, accepted(engine.admit), rows, executor)
        else:
            results = accepted(engine.process)
        yield from filter(length, stack.enter_context(closing(results)))


@contextmanager
def _or_warnings(rejects: Rejects | None) -> Iterator[Rejects]:
    used = rejects or Rejects()
    yield used
    if rejects is None:
        for line in used.summary():
            warnings.warn(line, stacklevel=4)
