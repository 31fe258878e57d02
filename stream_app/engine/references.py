"""The reference fields that history reads, looked up as of each event before that is journalled.

A reference row belongs to one shard, and an event's keys to others, so only the Sequencer sees them all.
"""

from collections.abc import Iterable

import numpy as np

from stream_app.batch.columns import STREAM, TRANSACTION, Columns, concat, length
from stream_app.batch.packed import pairs_in
from stream_app.engine.history import History
from stream_app.engine.store import REFERENCES, Change, Store
from stream_app.spec import Spec

CACHE_BYTES = 32 << 20


class _Prefixed:
    """A store inside another."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        return self._store.get([REFERENCES + key for key in keys])

    def scan(self, start: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        found = self._store.scan(REFERENCES + start, limit)
        return [(key.removeprefix(REFERENCES), value) for key, value in found if key.startswith(REFERENCES)]

    def write(self, changes: Iterable[Change]) -> None:
        self._store.write((REFERENCES + key, value) for key, value in changes)


class EventReferences:
    def __init__(self, spec: Spec, store: Store | None) -> None:
        read = spec.closure(spec.history)
        self._joins = {name: join for name, join in spec.joins.items() if name in read}
        self._is_reference = np.array([name in spec.reference for name in spec.streams])
        self._history = None
        if self._joins:
            self._history = History(
                spec, store and _Prefixed(store), cache_bytes=CACHE_BYTES, features=self._joins
            )

    @property
    def full(self) -> bool:
        return bool(self._history and self._history.full)

    def add_to(self, batch: Columns) -> Columns:
        if not self._history or not length(batch):
            return batch
        asking = ~self._is_reference[batch[STREAM].astype(np.intp)]
        prepared = self._history.prepare(batch | {STREAM: np.where(asking, TRANSACTION, batch[STREAM])})
        both = concat(
            [
                {name: rows[name] for name in self._joins}
                for rows in (prepared, self._history.advance_prepared(prepared))
            ]
        )
        rows = np.where(asking, len(asking) + asking.cumsum() - 1, np.arange(len(asking)))
        return batch | {name: column[rows] for name, column in both.items()}

    def changes(self) -> list[Change]:
        pairs = pairs_in(self._history.changes()) if self._history else ()
        return [(REFERENCES + key, value) for key, value in pairs]
