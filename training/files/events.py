"""The valid events of a set of tables, and the fraud reports that their labels imply."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import pairwise

import numpy as np

from hitherto.training.files.conventions import Conventions
from hitherto.training.files.convert import FILE, Converter
from hitherto.training.files.order import ORDER, interleave, split
from hitherto.training.files.rejects import Rejects
from hitherto.training.files.sources import STANDARD_INPUT, Table
from hitherto.training.progress import progress
from stream_app.batch.columns import (
    ASSUMED,
    AT,
    LABEL,
    LABEL_TIME,
    REPORT,
    STREAM,
    TIME,
    Columns,
    concat,
    length,
    take,
)
from stream_app.errors import InputError
from stream_app.spec import FRAUDS, TRANSACTIONS, Role, Spec
from stream_app.values.events import ADDRESSEE

_NAMED_KINDS = 8


def read_tables(
    tables: list[Table],
    spec: Spec,
    stream: str,
    rejects: Rejects,
    conventions: Conventions | None = None,
    expect: Callable[[float], object] = float,
    inline: bool = False,
    labelled_elsewhere: bool = False,
) -> Generator[Columns]:
    """Non-empty batches in the order of the files. Fails at the end of a file with too many invalid rows.

    Before each batch, `expect` is told how many rows there seem to be in all.
    """
    title = f"Reading {tables[0].name if len(tables) == 1 else f'{len(tables)} files'}"
    rows, read, total = 0, 0.0, sum(table.size for table in tables)
    passed = Counter[str]()
    labels = spec.events.label, *(spec.events.label_time.fields if spec.events.label_time else ())
    unneeded = {ADDRESSEE, *(labels if labelled_elsewhere else ())}
    is_stream = tables == [STANDARD_INPUT]
    with progress(title, total, hidden=is_stream) as advance:
        for number, table in enumerate(tables):
            converter = Converter(spec, stream, conventions or Conventions(), is_stream, inline)
            wanted = converter.wanted
            absent = {name: column for name, column in wanted.columns.items() if name not in unneeded}
            valid, invalid, done = 0, 0, 0.0
            for chunk in table.read(wanted, spec.input):
                try:
                    batch, problems = converter.convert(chunk)
                except InputError as error:
                    raise InputError(f"{table.name}, {error}") from None
                absent = {name: column for name, column in absent.items() if name not in chunk.columns}
                valid, invalid = valid + length(batch), invalid + len(problems)
                rejects.add_invalid(table.name, problems)
                if chunk.done and invalid * chunk.done > 0.1 * (valid + invalid):
                    rejects.judge(table.name, valid, invalid)  # ten times what the whole file may have
                advance(step := (chunk.done - done) * table.size)
                read, done = read + step, chunk.done
                expect((rows + valid) * total / read if read else 0.0)
                if size := length(batch):
                    yield batch | {FILE: np.full(size, float(number))}
            rejects.judge(table.name, valid, invalid)
            rows, passed = rows + valid, passed + converter.passed
            if valid and absent and stream != FRAUDS:
                names = ", ".join(column.name for column in absent.values())
                where = table.name if len(tables) == 1 else "a file"
                rejects.note(f"{where} has no column for {names}; every value there counts as missing")
    if passed and stream == TRANSACTIONS:
        kinds = ", ".join(f"{count:,} {words}" for words, count in passed.most_common(_NAMED_KINDS))
        rejects.note(
            f"passed over {passed.total():,} row(s) that are not transactions"
            + f": {kinds}" * (list(passed) != ["others"])
        )
    if not rows and not is_stream:
        declared, names = spec.stream[stream], ", ".join(table.name for table in tables[:3])
        picked = f" for which {declared.selection.where}" if declared.where else ""
        if declared.role in (Role.SCORED, Role.REFERENCE):
            raise InputError(f"{names}: there are no rows{picked}")
        rejects.note(f"{names}: there are no rows of {stream}{picked}")


def with_reports(batches: Iterable[Columns], spec: Spec, rejects: Rejects) -> Iterator[Columns]:
    """Put each fraud's report before the first later transaction that is ordered at or after its time."""
    waiting: list[Columns] = []
    for batch in batches:
        parts = []
        for stretch in _ascending_stretches(batch):
            waiting += _reports(stretch, spec, rejects)
            if waiting:
                reports = interleave(waiting)
                due, later = split(reports, stretch[ORDER][-1], "right")
                waiting = [later] if length(later) else []
                stretch = interleave([due, stretch]) if length(due) else stretch
            parts.append(stretch)
        yield concat(parts)
    yield from waiting


def with_others(batches: Iterable[Columns], changes: Iterator[Columns]) -> Iterator[Columns]:
    """Put each of the other streams' sorted events before the first that is ordered at or after it."""
    head = next(changes, None)
    for batch in batches:
        for rest in _ascending_stretches(batch):
            while head is not None and head[ORDER][-1] <= rest[ORDER][-1]:
                before, rest = split(rest, head[ORDER][-1], "left")
                yield interleave([head, before])
                head = next(changes, None)
            if head is not None and head[ORDER][0] <= rest[ORDER][-1]:
                due, head = split(head, rest[ORDER][-1], "right")
                rest = interleave([due, rest])
            yield rest
    if head is not None:
        yield head
        yield from changes


def _ascending_stretches(batch: Columns) -> Iterator[Columns]:
    """Only a stream, which is taken as it arrives, has more than one."""
    descents = np.flatnonzero(np.diff(batch[ORDER]) < 0) + 1
    return (take(batch, slice(*ends)) for ends in pairwise([0, *descents.tolist(), length(batch)]))


def _reports(transactions: Columns, spec: Spec, rejects: Rejects) -> list[Columns]:
    if LABEL not in transactions:
        return []
    frauds = take(transactions, transactions[LABEL] == 1)
    at = spec.effective_time(FRAUDS, frauds[TIME], frauds.get(LABEL_TIME))
    if np.isnan(at).any():
        rejects.note(
            "some frauds have no events.label_time, so no feature counts them; "
            "set events.label_delay to say when to assume that they became known"
        )
    stream = np.full(len(at), float(REPORT))
    frauds[ASSUMED] = np.where(np.isnan(frauds.get(LABEL_TIME, at * np.nan)), 1.0, np.nan)
    reports = take(frauds | {AT: at, ORDER: np.maximum(at, frauds[ORDER] + 1), STREAM: stream}, ~np.isnan(at))
    return [reports] if length(reports) else []
