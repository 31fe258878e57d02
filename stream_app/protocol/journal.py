"""Messages of any size on a partition with one writer: journal entries, and the shards' parts of them."""

import struct
from collections.abc import AsyncGenerator, AsyncIterator

import numpy as np
from aiokafka import TopicPartition
from msgspec import Struct

from stream_app.batch.columns import (
    ASSUMED,
    AT,
    GENUINE,
    HELD,
    OFFSET,
    SERIAL,
    STREAM,
    TIME,
    TRANSACTION,
    UNTIL,
    Columns,
    Text,
    decode,
    length,
)
from stream_app.engine.clock import CLOCK
from stream_app.errors import Halted
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.reader import Reader, Record
from stream_app.kafka.transactions import Outbox
from stream_app.protocol.layout import REBUILD
from stream_app.protocol.records import Entry, dump, load
from stream_app.spec import TEXT_KINDS, Spec

FRAGMENT_BYTES = 250_000
FRAGMENT_KEY = struct.Struct(">II")  # this fragment's index, and how many there are


def append(outbox: Outbox, partition: TopicPartition, message: Struct) -> None:
    """Add a message as consecutive records. Their transaction keeps them together."""
    data = dump(message)
    fragments = [data[start : start + FRAGMENT_BYTES] for start in range(0, len(data), FRAGMENT_BYTES)]
    outbox.add(
        partition, [FRAGMENT_KEY.pack(index, len(fragments)) for index in range(len(fragments))], fragments
    )


class Assembler:
    """Puts fragments back together. A message whose start was not read is dropped."""

    def __init__(self) -> None:
        self._fragments: list[bytes] = []

    def feed(self, records: list[Record]) -> list[tuple[bytes, int]]:
        """The messages that these records complete, each with the offset that follows it."""
        messages = []
        for record in records:
            if not record.key or len(record.key) != FRAGMENT_KEY.size or not record.value:
                raise Halted(f"offset {record.offset} of an internal topic was not written by a worker")
            index, total = FRAGMENT_KEY.unpack(record.key)
            if index == 0:
                self._fragments = []
            if index == len(self._fragments):
                self._fragments.append(record.value)
                if index + 1 == total:
                    messages.append((b"".join(self._fragments), record.offset + 1))
                    self._fragments = []
        return messages


def events_of(entry: Entry, spec: Spec) -> Columns:
    try:
        events = checked_events(entry.events, spec, CLOCK)
        if entry.turn is not None and not (
            OFFSET in events and np.count_nonzero(events[STREAM] == TRANSACTION) == len(entry.keys)
        ):
            raise ValueError("its transactions and their keys differ in number")
    except ValueError as error:
        raise Halted(f"journal entry {entry.number} is damaged: {error}. {REBUILD}") from None
    return events


def checked_events(data: bytes, spec: Spec, *also: str) -> Columns:
    """Stored events, if they have what the engine's kernels rely on. Raises ValueError."""
    events = decode(data)
    if not length(events):
        return events
    if any(isinstance(events.get(name), Text) for name in (TIME, ASSUMED, GENUINE, UNTIL, SERIAL, HELD)) or (
        UNTIL in events and SERIAL not in events
    ):
        raise ValueError("its columns for follow-ups do not fit together")
    for name in AT, STREAM, *also:
        if not isinstance(events.get(name), np.ndarray) or np.isnan(events[name]).any():
            raise ValueError(f"it lacks the column {name}")
    if not np.isfinite(events[AT]).all() or not np.isin(events[STREAM], range(len(spec.streams))).all():
        raise ValueError("it has an impossible time or stream")
    for name in spec.history_fields & events.keys() & (kinds := spec.all_kinds).keys():
        if isinstance(events[name], Text) != (kinds[name] in TEXT_KINDS):
            raise ValueError(f"its column {name} has the wrong type")
    return events


async def entries(reader: Reader, journal: TopicPartition, start: int) -> AsyncIterator[tuple[Entry, int]]:
    """The entries from offset `start` to the journal's present end, each with the offset that follows it."""
    assembler = Assembler()
    async for records in reader.read(journal, start, await reader.end(journal, committed=False)):
        for data, offset in assembler.feed(records):
            yield load(data, Entry), offset


async def backwards(reader: Reader, journal: TopicPartition) -> AsyncIterator[Entry]:
    fragments: list[Record] = []
    async for record in reader.backwards(journal):
        fragments.insert(0, record)
        if whole := Assembler().feed(fragments):
            yield load(whole[0][0], Entry)
            fragments = []


async def tail(
    cluster: Cluster, journal: TopicPartition, start: int
) -> AsyncGenerator[list[tuple[Entry, int]]]:
    """The entries from offset `start` on, a fetch at a time. Their numbers show if any have expired."""
    assembler = Assembler()
    async with Reader(cluster, skip_expired=True) as reader:
        reader.positions[journal] = start
        while True:
            records = (await reader.poll([journal])).get(journal, [])
            yield [(load(data, Entry), offset) for data, offset in assembler.feed(records)]


def backfilled_columns(spec: Spec) -> set[str]:
    """Only what history is built from: no label, and no field that it does not read."""
    return {TIME, AT, STREAM, GENUINE, ASSUMED, *spec.history_fields}
