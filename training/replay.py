"""Running recorded events through the engine."""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TypeVar

import polars as pl

from hitherto.training.files.conventions import Conventions
from hitherto.training.files.convert import FILE, LINE
from hitherto.training.files.events import read_tables, with_references, with_reports
from hitherto.training.files.order import ORDER, OutOfOrder, merge, presorted, rebatch, sort
from hitherto.training.files.rejects import Rejects
from hitherto.training.files.sources import STANDARD_INPUT, Source, Table, tables_in
from hitherto.training.files.threads import ahead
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
from stream_app.engine import Engine
from stream_app.errors import InputError, nearest
from stream_app.messages import repeat_reason
from stream_app.spec import FRAUDS, TRANSACTIONS, Spec
from stream_app.storage.rocks import RocksStore

T = TypeVar("T")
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
        yield from _events(tables_in(sources), spec, references, rejects, reports=reports)


def replay(
    sources: Sources, spec: Spec, references: References = None, *, rejects: Rejects | None = None
) -> Iterator[Columns]:
    """Each accepted transaction with its features. All of the input is checked before the first batch."""
    with _or_warnings(rejects) as rejects:
        yield from _rows(tables_in(sources), spec, references, rejects, hopeful=False)


def replay_into(
    consume: Callable[[Iterator[Columns]], T],
    sources: Sources,
    spec: Spec,
    references: References = None,
    *,
    rejects: Rejects | None = None,
    conventions: Conventions | None = None,
) -> T:
    """Like `consume(replay(...))`, but in one streaming pass if the input turns out to be sorted.

    If it does not, an exception interrupts `consume`, which is then called again and must start over.
    `conventions` collects how the files turn out to be written.
    """
    with _or_warnings(rejects) as rejects:
        rows = partial(_rows, tables_in(sources), spec, references, rejects, conventions=conventions)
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


def _rows(
    tables: list[Table],
    spec: Spec,
    references: References,
    rejects: Rejects,
    hopeful: bool,
    conventions: Conventions | None = None,
) -> Generator[Columns, None, None]:
    for name in spec.reference:
        if name not in (references or {}):
            raise InputError(f"the spec joins reference data {name!r}; give it with --reference {name}=FILE")
    with (
        RocksStore.temporary() as store,
        closing(_events(tables, spec, references, rejects, hopeful, conventions=conventions)) as events,
    ):
        engine = Engine(spec, store)
        for batch in events:
            rows, repeats = engine.process(batch)
            if len(repeats) and spec.events.id:
                repeated = take(batch, repeats)
                repeated = take(repeated, repeated[STREAM] == TRANSACTION)
                ids = repeated[spec.events.id].to_list()
                reasons = [f"{repeat_reason(spec)} of {id!r:.60}" for id in ids]
                names = [tables[int(file)].name for file in repeated[FILE]]
                rejects.add_repeats(list(zip(names, map(int, repeated[LINE]), strict=True)), reasons)
            if length(rows):
                yield rows


def _events(
    tables: list[Table],
    spec: Spec,
    references: References,
    rejects: Rejects,
    hopeful: bool = False,
    reports: bool = False,
    conventions: Conventions | None = None,
) -> Generator[Columns, None, None]:
    references = references or {}
    for name in references:
        if name not in spec.reference:
            raise InputError(f"the spec has no [reference.{name}]; {nearest(name, spec.reference)}")
    live = tables == [STANDARD_INPUT]
    with ExitStack() as cleanup:
        streams = [
            sort(read_tables(tables_in(references[name]), spec, name, rejects, conventions), cleanup)[0]
            for name in spec.reference
            if name in references
        ]
        batches: Iterator[Columns] = cleanup.enter_context(
            closing(read_tables(tables, spec, TRANSACTIONS, rejects, conventions))
        )
        if not live and hopeful:
            batches = rebatch(presorted(batches))
        elif not live:
            batches, total = sort(batches, cleanup)
            batches = _counted(batches, cleanup.enter_context(progress("Replaying", total)))
        timed = spec.events.label_delay or spec.events.label_time
        if timed and (reports or any(feature.stream == FRAUDS for feature in spec.history.values())):
            batches = with_reports(batches, spec, rejects)
        if streams:
            batches = with_references(batches, merge(streams))
        keyed = (_keyed(batch, spec) for batch in batches)
        # Reading a stream ahead would leave a thread waiting for input after an error.
        yield from keyed if live else ahead(keyed)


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
