"""Labels for live transactions, from the app's fraud reports. `verify` and `monitor` share them."""

from collections.abc import Hashable, Iterable
from functools import cache
from typing import Self

import numpy as np

from stream_app.batch.columns import TIME, Columns, Numbers, decode, keys_of, length
from stream_app.engine.clock import CLOCK
from stream_app.kafka.reader import Reader
from stream_app.kafka.topics import Topics
from stream_app.messages import Decoder
from stream_app.protocol import journal
from stream_app.protocol.layout import JOURNAL
from stream_app.spec import FRAUDS, TRANSACTIONS, Spec

LATEST_OFFSETS = 32


class Labeller:
    def __init__(self, reports: list[bytes | None], matured_until: float) -> None:
        self.matured_until = matured_until
        self._reported = cache(
            lambda spec: set(_identities(spec, Decoder(spec, FRAUDS, timed=False).decode(reports).batch))
        )

    @classmethod
    async def read(cls, reader: Reader, topics: Topics, spec: Spec, wait_us: float | None) -> Self:
        """A transaction is mature once the traffic is `wait_us` past it."""
        now, held = await _traffic_time(reader, topics, spec), await reader.extents(topics[FRAUDS])
        reports = [record.value for extent in held.items() for record in await reader.records(*extent)]
        return cls(reports, -np.inf if wait_us is None else now - wait_us)

    def of(self, spec: Spec, rows: Columns) -> Numbers:
        """1 if reported; 0 if not, once it is mature; otherwise not known."""
        if not (reported := self._reported(spec)):  # with no report at all, nobody is sending them
            return np.full(length(rows), np.nan)
        frauds = [identity in reported for identity in _identities(spec, rows)]
        return np.where(frauds, 1.0, np.where(rows[TIME] <= self.matured_until, 0.0, np.nan))


async def _traffic_time(reader: Reader, topics: Topics, spec: Spec) -> float:
    """A median of the latest transactions, capped by the app's clock, which wrong times cannot move."""
    now = -np.inf
    for partition, offsets in (await reader.extents(topics[TRANSACTIONS])).items():
        records = await reader.records(partition, offsets[-LATEST_OFFSETS:])
        if len(times := Decoder(spec).decode([record.value for record in records]).batch[TIME]):
            now = max(now, float(np.median(times)))
    for partition in await reader.partitions(topics[JOURNAL]):
        async for entry in journal.backwards(reader, partition):
            if length(events := decode(entry.events)):
                return min(now, clock) if (clock := events[CLOCK].max()) > -np.inf else now
    return now


def _identities(spec: Spec, batch: Columns) -> Iterable[Hashable]:
    """What a report shares with its transaction: the id, or without one every field."""
    if spec.events.id:
        return batch[spec.events.id].to_list()
    return map(bytes, np.hstack([keys_of(batch[name]) for name in (TIME, *spec.fields)]))
