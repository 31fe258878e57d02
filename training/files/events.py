"""The valid events of a set of tables, and the fraud reports that their labels imply."""

from collections.abc import Generator, Iterable, Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from stream_app.columns import AT, LABEL, LABEL_TIME, STREAM, TIME
from stream_app.errors import InputError
from stream_app.spec import FRAUDS, Spec
from training.files.conventions import Conventions
from training.files.convert import Converter
from training.files.order import ORDER, interleave
from training.files.rejects import Rejects
from training.files.sources import STANDARD_INPUT, Table
from training.progress import progress

FILE = "_file"  # an index into the tables


def read_tables(
    tables: list[Table], spec: Spec, stream: str, rejects: Rejects, conventions: Conventions | None = None
) -> Generator[pl.DataFrame, None, None]:
    """Non-empty frames in the order of the files. Fails at the end of a file with too many invalid rows."""
    title = f"Reading {tables[0].name if len(tables) == 1 else f'{len(tables)} files'}"
    rows = 0
    is_stream = tables == [STANDARD_INPUT]
    with progress(title, sum(table.size for table in tables), hidden=is_stream) as advance:
        for number, table in enumerate(tables):
            converter = Converter(spec, stream, conventions or Conventions(), as_messages=is_stream)
            wanted = converter.wanted
            absent, valid, invalid, done = dict(wanted.columns), 0, 0, 0.0
            for chunk in table.read(wanted, spec.input):
                try:
                    frame, problems = converter.convert(chunk)
                except InputError as error:
                    raise InputError(f"{table.name}, {error}") from None
                absent = {name: column for name, column in absent.items() if name not in chunk.columns}
                valid, invalid = valid + frame.height, invalid + len(problems)
                rejects.add_invalid(table.name, problems)
                if chunk.done and invalid * chunk.done > 0.1 * (valid + invalid):
                    rejects.judge(table.name, valid, invalid)  # ten times what the whole file may have
                if frame.height:
                    yield frame.with_columns(
                        pl.col(TIME).alias(AT),
                        pl.lit(spec.streams.index(stream), pl.Float64).alias(STREAM),
                        pl.lit(number, pl.Float64).alias(FILE),
                    )
                advance((chunk.done - done) * table.size)
                done = chunk.done
            rejects.judge(table.name, valid, invalid)
            rows += valid
            if valid and absent:
                names = ", ".join(column.name for column in absent.values())
                where = table.name if len(tables) == 1 else "a file"
                rejects.note(f"{where} has no column for {names}; every value there counts as missing")
    if not rows and not is_stream:
        raise InputError(f"{', '.join(table.name for table in tables[:3])}: there are no rows")


def with_reports(frames: Iterable[pl.DataFrame], spec: Spec, rejects: Rejects) -> Iterator[pl.DataFrame]:
    """Put each fraud's report before the first later transaction that is ordered at or after its time."""
    waiting: list[pl.DataFrame] = []
    for frame in frames:
        parts = []
        for stretch in _ascending_stretches(frame):
            waiting += _reports(stretch, spec, rejects)
            if waiting:
                reports = interleave(waiting)
                due = reports[ORDER].search_sorted(stretch[ORDER][-1], "right")
                waiting = [reports[due:].rechunk()] if due < reports.height else []
                stretch = interleave([reports[:due], stretch]) if due else stretch
            parts.append(stretch)
        yield pl.concat(parts, how="diagonal")
    yield from waiting


def with_references(
    frames: Iterable[pl.DataFrame], changes: Iterator[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """Put each of the sorted reference rows before the first event that is ordered at or after its time."""
    head = next(changes, None)
    for frame in frames:
        for rest in _ascending_stretches(frame):
            while head is not None and head[ORDER][-1] <= rest[ORDER][-1]:
                before = rest[ORDER].search_sorted(head[ORDER][-1], "left")
                yield interleave([head, rest[:before]])
                head, rest = next(changes, None), rest[before:]
            if head is not None and (due := head[ORDER].search_sorted(rest[ORDER][-1], "right")):
                head, rest = head[due:], interleave([head[:due], rest])
            yield rest
    if head is not None:
        yield head
        yield from changes


def _ascending_stretches(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Only a stream, which is taken as it arrives, has more than one."""
    descents = np.flatnonzero(np.diff(frame[ORDER].to_numpy()) < 0) + 1
    return (frame[start:stop] for start, stop in pairwise([0, *descents.tolist(), frame.height]))


def _reports(transactions: pl.DataFrame, spec: Spec, rejects: Rejects) -> list[pl.DataFrame]:
    if LABEL not in transactions.columns:
        return []
    frauds = transactions.filter(pl.col(LABEL) == 1)
    known = frauds[LABEL_TIME].to_numpy() if spec.events.label_time else None
    at = spec.report_time(frauds[TIME].to_numpy(), known)
    if np.isnan(at).any():
        rejects.note(
            "some frauds have no events.label_time, so no feature counts them; "
            "set events.label_delay to say when to assume that they became known"
        )
    reports = frauds.with_columns(
        pl.Series(AT, at),
        pl.Series(ORDER, np.maximum(at, frauds[ORDER].to_numpy() + 1)),
        pl.lit(spec.streams.index(FRAUDS), pl.Float64).alias(STREAM),
    ).filter(~np.isnan(at))
    return [reports] if reports.height else []
