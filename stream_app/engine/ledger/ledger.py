"""The latest row of each id, for transactions and for each kind of follow-up, until it is too old.

Blocks are named by the day of their transactions, so those that are due come first in the store.
"""

from functools import partial
from itertools import compress
from math import inf

import msgspec
import numpy as np

from stream_app.batch.columns import TIME, Columns, Text, length, take
from stream_app.engine.ledger.blocks import POINTER_BYTES, Blocks, pointers_into
from stream_app.engine.store import LEDGER, ROW_OF, ROWS, WAITING_ROWS, leading, names_of
from stream_app.errors import StateDamaged

_DAY_US = 86400e6
_DAY_OF_1970 = 1 << 20  # so that every day is positive
_LEAST_SWEPT, _SCANNED_BLOCKS = 1024, 8


class Bookmarks(msgspec.Struct):
    """All that the ledger keeps in memory."""

    floor: float = -inf  # no earlier transaction can be found
    held: float | None = None  # the floor, but never before the time at which the ledger began
    blocks: int = 0
    serial: int = 0
    first_waiting_block: int = 0
    waiting_blocks: int = 0
    waiting: dict[int, int] = {}  # follow-ups, by the number of their stream

    @classmethod
    def stored_in(cls, blocks: Blocks) -> Bookmarks:
        stored = leading(blocks.store, LEDGER, ROWS, WAITING_ROWS)
        try:
            return cls() if stored is None else msgspec.msgpack.decode(stored, type=cls)
        except ValueError:
            raise StateDamaged("the ledger's counters are unreadable") from None


def id_names(ids: Text) -> list[bytes]:
    return names_of(b"", ids.keys).tolist()


class Ledger:
    def __init__(self, blocks: Blocks, marks: Bookmarks, id_field: str) -> None:
        self._blocks, self._marks, self._id = blocks, marks, id_field
        self._swept_to, self._earliest_added, self._added = ROWS, _day_prefix(inf), 0

    def add(self, stream: int, rows: Columns) -> None:
        """Where an id comes twice, the later row stands."""
        if not length(rows):
            return
        days = np.floor(rows[TIME] / _DAY_US)
        order = np.argsort(days, kind="stable") if (days[1:] < days[:-1]).any() else None
        ordered, days = (rows, days) if order is None else (take(rows, order), days[order])
        pointers: list[bytes] = []
        for stop in [*(np.flatnonzero(days[1:] != days[:-1]) + 1).tolist(), len(days)]:
            prefix = _day_prefix(days[stop - 1]) + bytes([stream])
            pointers += self._blocks.append(
                take(ordered, slice(len(pointers), stop)), partial(self._new_key, prefix)
            )
        if order is not None:
            pointers = [pointers[place] for place in np.argsort(order).tolist()]
        self._blocks.put(self._index_keys(stream, rows), pointers)
        self._earliest_added, self._added = (
            min(self._earliest_added, _day_prefix(days[0])),
            self._added + len(days),
        )

    def find(self, stream: int, names: list[bytes]) -> tuple[list[bytes], Columns]:
        """Those of the ids that have a row, and their rows. A row may outlast its time."""
        pointers = self._blocks.get([ROW_OF + bytes([stream]) + name for name in names])
        found = [name for name, pointer in zip(names, pointers, strict=True) if pointer is not None]
        rows = self._blocks.rows([pointer for pointer in pointers if pointer is not None])
        if found and (
            TIME not in rows or not isinstance(ids := rows.get(self._id), Text) or id_names(ids) != found
        ):
            raise StateDamaged("the ledger points to a row of another id")
        return found, rows

    def sweep(self) -> None:
        """Delete stored blocks that are wholly before the floor, faster than new ones come."""
        store, end = self._blocks.store, _day_prefix(np.floor(self._marks.floor / _DAY_US))
        budget = _LEAST_SWEPT + 2 * self._added
        while store and self._swept_to < end and budget > 0:
            due = [key for key, _ in store.scan(self._swept_to, _SCANNED_BLOCKS) if key < end]
            for key in due:
                if len(key) != POINTER_BYTES - 1:
                    raise StateDamaged("a block of the ledger has an impossible name")
                index = self._index_keys(key[len(end)], rows := self._blocks.block(key))
                own = map(
                    bytes.__eq__,
                    pointers_into(key, len(index)),
                    [p or b"" for p in self._blocks.get(index)],
                    strict=True,
                )
                self._blocks.delete([key, *compress(index, own)])
                budget -= length(rows)
            self._swept_to = due[-1] + b"\0" if len(due) == _SCANNED_BLOCKS else end
        self._swept_to, self._earliest_added = min(self._swept_to, self._earliest_added), _day_prefix(inf)
        self._added = 0

    def _index_keys(self, stream: int, rows: Columns) -> list[bytes]:
        return names_of(ROW_OF + bytes([stream]), rows[self._id].keys).tolist()

    def _new_key(self, prefix: bytes) -> bytes:
        self._marks.blocks += 1
        return prefix + self._marks.blocks.to_bytes(POINTER_BYTES - 1 - len(prefix))


def _day_prefix(day: float) -> bytes:
    return ROWS + int(min(max(day + _DAY_OF_1970, 0), 2**24 - 1)).to_bytes(3)
