"""The two decisions that need every event: which ids are repeats, and how far time has advanced."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from stream_app.batch.columns import STREAM, Columns, length, take
from stream_app.engine.clock import Clock
from stream_app.engine.recent_ids import RecentIds
from stream_app.engine.store import SEQUENCER, Change
from stream_app.spec import Spec

_NO_ROWS = np.empty(0, np.intp)


class Sequencer:
    def __init__(self, spec: Spec) -> None:
        self._events = spec.events
        self._clock = Clock(spec)
        horizon = spec.events.repeat_horizon
        self._recent = [RecentIds(SEQUENCER + bytes([stream]), horizon) for stream in range(2)]

    def admit(self, batch: Columns) -> tuple[Columns, NDArray[np.intp]]:
        """The batch without repeated ids and with the stream clock; and the rows that were repeats."""
        repeats = self._repeats(batch) if self._events.id in batch else _NO_ROWS
        if len(repeats):
            batch = take(batch, np.delete(np.arange(length(batch)), repeats))
        return batch | self._clock.stamp(batch), repeats

    def changes(self) -> list[Change]:
        return [(SEQUENCER, self._clock.record()), *self._recent[0].changes(), *self._recent[1].changes()]

    def restore(self, records: Mapping[bytes, bytes]) -> None:
        if records:
            self._clock.restore(records.get(SEQUENCER, b""))
        for recent in self._recent:
            recent.restore(records)

    def _repeats(self, batch: Columns) -> NDArray[np.intp]:
        keys, streams = batch[self._events.id or ""].keys, batch[STREAM]
        if not np.count_nonzero(streams):
            return self._recent[0].add(keys)
        found = []
        for stream, recent in enumerate(self._recent):
            rows = np.flatnonzero(streams == stream)
            found.append(rows[recent.add(keys[rows])])
        return np.sort(np.concatenate(found))
