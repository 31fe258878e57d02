"""Messages of any size on a partition with one writer: journal entries, and the shards' parts of them."""

import struct
from collections.abc import AsyncGenerator, AsyncIterator, Callable

from aiokafka import TopicPartition
from msgspec import Struct

from stream_app.kafka.cluster import Cluster
from stream_app.worker.errors import Halted
from stream_app.worker.reader import Reader, Record
from stream_app.worker.records import Entry, dump, load
from stream_app.worker.transactions import Outbox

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


async def entries(reader: Reader, journal: TopicPartition, start: int) -> AsyncIterator[tuple[Entry, int]]:
    """The entries from offset `start` to the journal's present end, each with the offset that follows it."""
    assembler = Assembler()
    async for records in reader.read(journal, start, await reader.end(journal, committed=False)):
        for data, offset in assembler.feed(records):
            yield load(data, Entry), offset


async def tail(
    cluster: Cluster, journal: TopicPartition, start: int, report_lag: Callable[[str, int], None]
) -> AsyncGenerator[list[tuple[Entry, int]], None]:
    """The entries from offset `start` on, a fetch at a time. Their numbers show if any have expired."""
    assembler = Assembler()
    async with Reader(cluster, skip_expired=True) as reader:
        reader.positions[journal] = start
        while True:
            records = (await reader.poll([journal])).get(journal, [])
            report_lag("journal", reader.lag(journal))
            yield [(load(data, Entry), offset) for data, offset in assembler.feed(records)]
