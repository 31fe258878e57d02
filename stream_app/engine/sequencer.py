"""The decisions that need every event: repeats, the stream's time, and what each event is joined to."""

import numpy as np
from numpy.typing import NDArray

from stream_app.batch.columns import REPORT, STREAM, Columns, concat, length, without
from stream_app.engine.clock import Clock
from stream_app.engine.ledger import ROW, FollowUps, refusing
from stream_app.engine.recent_ids import RecentIds
from stream_app.engine.references import EventReferences
from stream_app.engine.store import SEQUENCER, Change, Store, records_under
from stream_app.spec import Role, Spec

UNSAVED_BYTES = 64 << 20


class Sequencer:
    """It reads its store. The caller decides when `changes` reach it."""

    def __init__(self, spec: Spec, store: Store | None = None, by_id: bool = True) -> None:
        """Unless `by_id`, no follow-up will come without its transaction's fields."""
        self._spec, self._clock, self._references = spec, Clock(spec), EventReferences(spec, store)
        counted = [
            stream for stream in spec.stream.values() if stream.id and stream.role is not Role.FOLLOW_UP
        ]
        self._ids = {stream.number: str(stream.id) for stream in counted}
        horizon = spec.events.repeat_horizon
        self._recent = {
            number: RecentIds(SEQUENCER + bytes([number]), horizon) for number in (*self._ids, REPORT)
        }
        if records := dict(records_under(store, SEQUENCER)) if store else {}:
            self._clock.restore(records.get(SEQUENCER, b""))
        for recent in self._recent.values():
            recent.restore(records)
        self._follow_ups = FollowUps(spec, store, self._recent[REPORT], by_id) if spec.events.id else None

    @property
    def full(self) -> bool:
        """Whether taking `changes` would free much memory."""
        unsaved = self._follow_ups.blocks.unsaved_bytes if self._follow_ups else 0
        return unsaved > UNSAVED_BYTES or self._references.full

    @property
    def waiting(self) -> dict[str, int]:
        """How many follow-ups of each stream wait for their transaction."""
        counts = self._follow_ups.marks.waiting if self._follow_ups else {}
        return {self._spec.streams[number]: count for number, count in counts.items() if count}

    def admit(self, batch: Columns, now: float = 0.0) -> tuple[Columns, Columns]:
        """The events that History takes, and those that are refused, each with its CAUSE.

        Both have their ROW in the batch. A follow-up that is in neither waits from `now`, in seconds, and
        comes out after its transaction, or else from `expire`.
        """
        batch = batch | {ROW: np.arange(float(length(batch)))}
        refused = refusing(batch, repeats := self._repeats(batch), "duplicate")
        batch = without(batch, repeats)
        batch |= self._clock.stamp(batch)
        if self._follow_ups and length(batch):
            batch = self._references.add_to(self._follow_ups.join(batch, now, refused))
            batch = self._follow_ups.replace(batch, refused)
        else:
            batch = self._references.add_to(batch)
        return batch, concat(refused)

    def expire(self, now: float) -> Columns | None:
        """Some of the follow-ups that have waited too long, as `admit` refuses them; None if no more have."""
        return self._follow_ups.expire(now) if self._follow_ups else None

    def changes(self) -> list[Change]:
        parts: list[RecentIds | EventReferences | FollowUps] = [
            *self._recent.values(),
            self._references,
            *filter(None, [self._follow_ups]),
        ]
        return [(SEQUENCER, self._clock.record()), *(change for part in parts for change in part.changes())]

    def _repeats(self, batch: Columns) -> NDArray[np.intp]:
        found = [np.empty(0, np.intp)]
        for stream, name in self._ids.items():
            if name in batch and len(rows := np.flatnonzero(batch[STREAM] == stream)):
                keys = batch[name].keys
                found.append(rows[self._recent[stream].add(keys if len(rows) == len(keys) else keys[rows])])
        return np.sort(np.concatenate(found))
