"""Running recorded events through the engine."""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np
import polars as pl

from hitherto.training import partitioned
from hitherto.training.cluster import executor_on
from hitherto.training.files.conventions import Conventions
from hitherto.training.files.convert import FILE, LINE
from hitherto.training.files.events import read_tables, with_references, with_reports
from hitherto.training.files.order import ORDER, OutOfOrder, merge, presorted, rebatch, sort
from hitherto.training.files.rejects import Rejects
from hitherto.training.files.sources import STANDARD_INPUT, Source, Table, tables_in
from hitherto.training.files.spool import Spool
from hitherto.training.files.threads import ahead
from hitherto.training.partitioned import Executor
from hitherto.training.progress import progress
from stream_app.batch.columns import (
    LABEL,
    STREAM,
    TIME,
    TRANSACTION,
    Columns,
    keys_of,
    length,
    take,
    to_frame,
)
from stream_app.engine import Engine, Sequencer
from stream_app.errors import InputError, nearest
from stream_app.messages import repeat_reason
from stream_app.spec import FRAUDS, TRANSACTIONS, Spec
from stream_app.storage.rocks import RocksStore

Sources = Source | Sequence[Source]
References = Mapping[str, Sources] | None


def read_events(
    sources: Sources,
    spec: Spec,
    references: References = None,
    *,
    rejects: Rejects | None = None,
    reports: bool = False,
) -> Iterator[Columns]:
    """Every event in its recorded order. All of the input is checked before the first batch comes.

    Fraud reports are included if a feature reads them, or if `reports` asks for them.
    """
    with _or_warnings(rejects) as rejects:
        yield from _Replay(tables_in(sources), spec, references or {}, rejects).events(reports=reports)


def replay(
    sources: Sources,
    spec: Spec,
    references: References = None,
    *,
    rejects: Rejects | None = None,
    cluster: str | None = None,
) -> Iterator[Columns]:
    """Each accepted transaction with its features. All of the input is checked before the first batch."""
    with _or_warnings(rejects) as rejects:
        yield from _Replay(tables_in(sources), spec, references or {}, rejects, cluster).rows(hopeful=False)


def replay_into[T](
    consume: Callable[[Iterator[Columns]], T],
    sources: Sources,
    spec: Spec,
    references: References = None,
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
        rows = _Replay(tables_in(sources), spec, references or {}, rejects, cluster, conventions).rows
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


@dataclass
class _Replay:
    tables: list[Table]
    spec: Spec
    references: Mapping[str, Sources]
    rejects: Rejects
    cluster: str | None = None
    conventions: Conventions | None = None
    expected_rows: float = 0.0

    def rows(self, hopeful: bool) -> Generator[Columns]:
        spec = self.spec
        for name in spec.reference:
            if name not in self.references:
                raise InputError(
                    f"the spec joins reference data {name!r}; give it with --reference {name}=FILE"
                )
        if self.cluster and self.tables == [STANDARD_INPUT]:
            raise InputError("--cluster needs files: standard input is answered line by line")
        with ExitStack() as stack:
            executor = stack.enter_context(executor_on(self.cluster)) if self.cluster else Executor()
            events = stack.enter_context(closing(self.events(hopeful)))
            batches = chain(list(islice(events, 1)), events)  # the first shows how many rows to expect
            if (
                self.cluster
                or partitioned.recorded_events(spec, self.expected_rows) > partitioned.MEMORY_EVENTS
            ):
                admitted = self._without_repeats(Sequencer(spec).admit, batches)
                results = partitioned.in_partitions(spec, admitted, self.expected_rows, executor)
            else:  # a store is for input whose length nobody knows
                store = None if self.expected_rows else stack.enter_context(RocksStore.temporary())
                results = self._without_repeats(Engine(spec, store).process, batches)
            yield from filter(length, stack.enter_context(closing(results)))

    def events(self, hopeful: bool = False, reports: bool = False) -> Generator[Columns]:
        spec, references = self.spec, self.references
        for name in references:
            if name not in spec.reference:
                raise InputError(f"the spec has no [reference.{name}]; {nearest(name, spec.reference)}")
        live = self.tables == [STANDARD_INPUT]
        read = partial(read_tables, spec=spec, rejects=self.rejects, conventions=self.conventions)
        with closing(Spool()) as spool, ExitStack() as cleanup:
            changes = [
                sort(read(tables_in(references[n]), stream=n), spool)
                for n in spec.reference
                if n in references
            ]

            def expect(rows: float) -> None:
                self.expected_rows = rows + sum(count for _, count in changes)

            batches: Iterator[Columns] = cleanup.enter_context(
                closing(read(self.tables, stream=TRANSACTIONS, expect=expect))
            )
            if not live and hopeful:
                batches = rebatch(presorted(batches))
            elif not live:
                batches, total = sort(batches, spool)
                batches = _counted(batches, cleanup.enter_context(progress("Replaying", total)))
            timed = spec.events.label_delay or spec.events.label_time
            if timed and (reports or any(feature.stream == FRAUDS for feature in spec.history.values())):
                batches = with_reports(batches, spec, self.rejects)
            if changes:
                batches = with_references(batches, merge([stream for stream, _ in changes]))
            keyed = (_keyed(batch, spec) for batch in batches)
            # Reading a stream ahead would leave a thread waiting for input after an error.
            yield from keyed if live else ahead(keyed)

    def _without_repeats(
        self, step: Callable[[Columns], tuple[Columns, np.ndarray]], batches: Iterable[Columns]
    ) -> Generator[Columns]:
        for batch in batches:
            result, repeats = step(batch)
            if len(repeats) and self.spec.events.id:
                repeated = take(batch, repeats[batch[STREAM][repeats] == TRANSACTION])
                reasons = [
                    f"{repeat_reason(self.spec)} of {id!r:.60}"
                    for id in repeated[self.spec.events.id].to_list()
                ]
                names = [self.tables[int(file)].name for file in repeated[FILE]]
                self.rejects.add_repeats(list(zip(names, map(int, repeated[LINE]), strict=True)), reasons)
            yield result


def _keyed(batch: Columns, spec: Spec) -> Columns:
    for name in {spec.events.id, *(name for feature in spec.history.values() for name in feature.key)}:
        if name in batch:
            keys_of(batch[name])  # text keeps its keys, so this work moves out of the engine's thread
    return {name: column for name, column in batch.items() if name != ORDER}


def _counted(batches: Iterable[Columns], advance: Callable[[float], None]) -> Iterator[Columns]:
    for batch in batches:
        yield batch
        advance(length(batch))


@contextmanager
def _or_warnings(rejects: Rejects | None) -> Iterator[Rejects]:
    used = rejects or Rejects()
    yield used
    if rejects is None:
        for line in used.summary():
            warnings.warn(line, stacklevel=4)
