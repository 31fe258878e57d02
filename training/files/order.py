"""Putting batches of events in order, stably, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from typing import Literal

import numpy as np

from hitherto.training.files.spool import Spool
from hitherto.training.files.tables import CHUNK_ROWS
from stream_app.batch.columns import Columns, concat, length, pieces, take

ORDER = "_order"
MEMORY_BYTES = 1 << 28  # what a sort holds before it spills; sorting that much takes about twice as much
_SPILLED_ROWS = 1 << 15  # a merge holds one piece of this size from each run


class OutOfOrder(Exception):
    """Input that was hoped to be sorted is not."""


def presorted(batches: Iterable[Columns]) -> Iterator[Columns]:
    """Pass batches on for as long as they are in order."""
    newest = float("-inf")
    for batch in batches:
        if batch[ORDER][0] < newest or not _ascends(batch):
            raise OutOfOrder
        newest = batch[ORDER][-1]
        yield batch


def sort(batches: Iterable[Columns], spool: Spool) -> tuple[Iterator[Columns], int]:
    """Read every batch now; return the rows in order and their count."""
    runs: list[object] = []
    held: list[Columns] = []
    rows, size, newest = 0, 0, float("inf")
    for batch in batches:
        held.append(batch)
        rows += length(batch)
        size += sum(column.nbytes for column in batch.values())
        if size > MEMORY_BYTES:
            for piece in _sorted(held, _SPILLED_ROWS):
                if piece[ORDER][0] < newest:
                    runs.append(object())
                spool.put(runs[-1], piece)
                newest = piece[ORDER][-1]
            held, size = [], 0
    return rebatch(merge([*map(spool.drain, runs), _sorted(held, CHUNK_ROWS)])), rows


def merge(streams: Sequence[Iterator[Columns]]) -> Iterator[Columns]:
    """Merge sorted streams of non-empty batches. Among equals, an earlier stream comes first."""
    heads = {place: head for place, stream in enumerate(streams) if (head := next(stream, None)) is not None}
    while heads:
        # Nothing still unread can come before the end of the head that ends first.
        bound, first = min((head[ORDER][-1], place) for place, head in heads.items())
        parts = []
        for place, head in heads.items():
            part, heads[place] = split(head, bound, "right" if place <= first else "left")
            parts.append(part)
        yield interleave(list(filter(length, parts)))
        if (head := next(streams[first], None)) is None:
            del heads[first]
        else:
            heads[first] = head


def interleave(batches: Sequence[Columns]) -> Columns:
    """All rows in order. Among equals, an earlier batch comes first."""
    rows = concat(batches)
    return rows if _ascends(rows) else take(rows, np.argsort(rows[ORDER], kind="stable"))


def split(batch: Columns, at: float, side: Literal["left", "right"]) -> tuple[Columns, Columns]:
    count = batch[ORDER].searchsorted(at, side)
    return take(batch, slice(count)), take(batch, slice(count, None))


def rebatch(batches: Iterable[Columns]) -> Iterator[Columns]:
    """Join small batches and cut large ones."""
    held: list[Columns] = []
    for batch in batches:
        held.append(batch)
        if (rows := sum(map(length, held))) >= CHUNK_ROWS // 4:
            yield from pieces(concat(held), ceil(rows / ceil(rows / CHUNK_ROWS)))
            held = []
    if held:
        yield concat(held)


def _ascends(batch: Columns) -> bool:
    return bool((batch[ORDER][1:] >= batch[ORDER][:-1]).all())


def _sorted(batches: list[Columns], size: int) -> Iterator[Columns]:
    if batches:
        rows = interleave(batches)
        batches.clear()
        yield from pieces(rows, size)
