"""Labels for live transactions, from the app's fraud reports. `verify` and `monitor` share them."""

from collections.abc import Hashable, Iterable
from functools import cache, partial
from typing import Self

import numpy as np

from stream_app.batch.columns import AT, GENUINE, TIME, Columns, Numbers, decode, keys_of, length, take
from stream_app.engine.clock import CLOCK
from stream_app.kafka.reader import Reader
from stream_app.kafka.registry import as_json
from stream_app.kafka.topics import Topics
from stream_app.messages import Decoder
from stream_app.protocol import journal
from stream_app.protocol.layout import JOURNAL
from stream_app.spec import FRAUDS, TRANSACTIONS, Spec

LATEST_OFFSETS = 32


class Labeller:
    def __init__(self, reports: list[bytes | None], matured_until: float) -> None:
        self.matured_until = matured_until
        self._standing = cache(partial(_standing, reports))

    @classmethod
    async def read(cls, reader: Reader, topics: Topics, spec: Spec, wait_us: float | None) -> Self:
        """A transaction is mature once the traffic is `wait_us` past it."""
        now, decoder, reports = (
            await _traffic_time(reader, topics, spec),
            Decoder(spec, FRAUDS, timed=False),
            [],
        )
        for partition, offsets in (await reader.extents(topics[FRAUDS])).items():
            async for records in reader.read(partition, offsets.start, offsets.stop):
                payloads = await as_json(reader.cluster, [record.value for record in records])
                reports += [payloads[row] for row in decoder.decode(payloads).rows.tolist()]
        return cls(reports, -np.inf if wait_us is None else now - wait_us)

    def of(self, spec: Spec, rows: Columns) -> Numbers:
        """What its latest report says; without one, 0 once it is mature; otherwise not known."""
        if not (standing := self._standing(spec)):  # with no report at all, nobody is sending them
            return np.full(length(rows), np.nan)
        said = np.array([standing.get(identity, np.nan) for identity in _identities(spec, rows)])
        return np.where(np.isnan(said) & (rows[TIME] <= self.matured_until), 0.0, said)


def _standing(payloads: list[bytes | None], spec: Spec) -> dict[Hashable, float]:
    reports = Decoder(spec, FRAUDS, timed=False).decode(payloads).batch
    reports = take(reports, np.argsort(reports[AT], kind="stable"))
    labels = np.where(reports.get(GENUINE, reports[AT] * np.nan) == 1, 0.0, 1.0).tolist()
    return dict(zip(_identities(spec, reports), labels, strict=True))


async def _traffic_time(reader: Reader, topics: Topics, spec: Spec) -> float:
    """A median of the latest transactions, capped by the app's clock, which wrong times cannot move."""
    now = -np.inf
    for partition, offsets in (await reader.extents(topics[TRANSACTIONS])).items():
        records = await reader.records(partition, offsets[-LATEST_OFFSETS:])
        payloads = await as_json(reader.cluster, [record.value for record in records])
        if len(times := Decoder(spec).decode(payloads).batch[TIME]):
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
