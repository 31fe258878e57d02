"""Follow-ups that came before their transaction. They are kept in the store, so any number may wait."""

from collections import Counter, defaultdict
from itertools import batched, chain

import numpy as np

from stream_app.batch.columns import STREAM, Columns, concat, length, take
from stream_app.engine.ledger.blocks import POINTER_BYTES, Blocks, pointers_into
from stream_app.engine.ledger.ledger import Bookmarks, id_names
from stream_app.engine.store import WAITING_FOR, WAITING_ROWS

MAX_FOR_ONE_ID = 10_000  # so that their pointers fit a Kafka record
_SINCE = "_since"
_EXPIRED_BLOCKS = 16  # at a time


class Waiting:
    def __init__(self, blocks: Blocks, marks: Bookmarks, id_field: str) -> None:
        self._blocks, self._marks, self._id = blocks, marks, id_field

    def __bool__(self) -> bool:
        return any(self._marks.waiting.values())

    def add(self, rows: Columns, now: float) -> None:
        pointers = self._blocks.append(rows | {_SINCE: np.full(length(rows), now)}, self._new_key)
        added = defaultdict(list)
        for name, pointer in zip(id_names(rows[self._id]), pointers, strict=True):
            added[name].append(pointer)
        before = self._lists(list(added))
        self._save({name: before.get(name, []) + new for name, new in added.items()})
        self._count(rows, 1)

    def find(self, names: list[bytes]) -> tuple[list[bytes], Columns]:
        """What waits for these ids, in the order in which it came, with the id of each row."""
        lists = self._lists(names)
        rows = self._blocks.rows(list(chain.from_iterable(lists.values())))
        rows.pop(_SINCE, None)
        return [name for name, pointers in lists.items() for _ in pointers], rows

    def release(self, rows: Columns) -> None:
        """These are all that waited for their ids."""
        self._save({name: [] for name in id_names(rows[self._id])})
        self._count(rows, -1)

    def expire(self, before: float) -> Columns | None:
        """Some of those that have waited since before that time, or None if no more have."""
        marks, parts = self._marks, list[Columns]()
        while marks.first_waiting_block < marks.waiting_blocks and len(parts) < _EXPIRED_BLOCKS:
            rows = dict(self._blocks.block(key := _key(marks.first_waiting_block)))
            if rows.pop(_SINCE)[0] >= before:
                break
            names = id_names(rows[self._id])
            lists = self._lists(names) if self else {}
            pointers = zip(names, pointers_into(key, len(names)), strict=True)
            parts.append(take(rows, np.array([pointer in lists.get(name, ()) for name, pointer in pointers])))
            self._save({name: [one for one in some if one[:-1] != key] for name, some in lists.items()})
            self._count(parts[-1], -1)
            self._blocks.delete([key])
            marks.first_waiting_block += 1
        return concat(parts) if parts else None

    def _lists(self, names: list[bytes]) -> dict[bytes, list[bytes]]:
        stored = zip(names, self._blocks.get([WAITING_FOR + name for name in names]), strict=True)
        return {
            name: list(map(bytes, batched(some, POINTER_BYTES, strict=False)))
            for name, some in stored
            if some
        }

    def _save(self, lists: dict[bytes, list[bytes]]) -> None:
        self._blocks.put(
            [WAITING_FOR + name for name in lists], [b"".join(some) or None for some in lists.values()]
        )

    def _count(self, rows: Columns, sign: int) -> None:
        for stream, count in Counter(rows[STREAM].astype(int).tolist()).items():
            self._marks.waiting[stream] = self._marks.waiting.get(stream, 0) + sign * count

    def _new_key(self) -> bytes:
        self._marks.waiting_blocks += 1
        return _key(self._marks.waiting_blocks - 1)


def _key(number: int) -> bytes:
    return WAITING_ROWS + number.to_bytes(POINTER_BYTES - 1 - len(WAITING_ROWS))
