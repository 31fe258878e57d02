"""What is on the scores or rejects topic, reduced to each record's source and a hash."""

from collections import defaultdict
from collections.abc import Callable

import msgspec
import numpy as np
from aiokafka import TopicPartition

from stream_app.kafka.reader import Reader, Record
from stream_app.kafka.record_batches import carried
from stream_app.messages import Heading
from stream_app.protocol.layout import Layout
from stream_app.protocol.records import Offsets
from stream_app.spec import TRANSACTIONS

ROW = np.dtype([("source", "i8"), ("hash", "i8"), ("partition", "i4"), ("offset", "i8")])
NONE = np.empty(0, ROW)


_decode = msgspec.json.Decoder(Heading).decode


def input_name(topic: str, stream: str | None) -> str:
    """Streams that share a topic are accounted for apart. No topic's own name has a space."""
    return f"{topic} (as {stream})" if stream else topic


class Published:
    """For each input partition, one row for each outcome, sorted by source offset."""

    def __init__(self, layout: Layout, role: str) -> None:
        self._layout, self._role = layout, role
        self.rows: dict[TopicPartition, np.ndarray] = {}
        self._offsets: dict[TopicPartition, np.ndarray] = {}
        self.unreadable: list[tuple[TopicPartition, int]] = []
        self._truncated: set[TopicPartition] = set()

    async def read(self, reader: Reader, advance: Callable[[float], None], since: Offsets) -> None:
        parts = defaultdict(list)
        for partition in self._layout.partitions(self._role):
            wanted = since.get(partition.topic, {}).get(partition.partition, 0)
            if (start := max(wanted, await reader.start(partition))) > wanted:
                self._truncated.add(partition)
            async for records in reader.read(partition, start, await reader.end(partition, committed=False)):
                for (topic, number), rows in self._reduce(partition, records).items():
                    source = TopicPartition(topic or self._layout.topics[TRANSACTIONS], number)
                    parts[source].append(np.array(rows, ROW))
                advance(len(records))
        for source, arrays in parts.items():
            joined = np.concatenate(arrays)
            self.rows[source] = joined[np.argsort(joined["source"], kind="stable")]
        self._offsets = {source: rows["source"].copy() for source, rows in self.rows.items()}

    def discard(self, source: TopicPartition, hashes: np.ndarray) -> None:
        """Take out one outcome for each of these hashes."""
        if source in self.rows:
            found, first = np.unique(self.rows[source]["hash"], return_index=True)
            self.rows[source] = np.delete(self.rows[source], first[np.isin(found, hashes)])
            self._offsets[source] = self.rows[source]["source"].copy()

    def offsets(self, source: TopicPartition) -> np.ndarray:
        return self._offsets.get(source, NONE["source"])

    def find(self, source: TopicPartition, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each input offset, its first row and how many it has."""
        first = np.searchsorted(self.offsets(source), offsets, "left")
        return first, np.searchsorted(self.offsets(source), offsets, "right") - first

    def expired(self, source: TopicPartition, offsets: np.ndarray) -> np.ndarray:
        """Whether the outcomes of these inputs may be gone through retention."""
        if self._layout.outcome(self._role, source.partition) not in self._truncated:
            return np.zeros(len(offsets), bool)
        kept = self.offsets(source)
        return offsets < (kept[0] if len(kept) else np.inf)

    def _reduce(self, partition: TopicPartition, records: list[Record]) -> dict[tuple[str | None, int], list]:
        rows = defaultdict(list)
        for record in records:
            try:
                source = _decode(record.value or b"").source
                if not 0 <= source.offset < 1 << 62:
                    raise ValueError
            except msgspec.DecodeError, ValueError:
                self.unreadable.append((partition, record.offset))
                continue
            headers = carried(record.headers) if record.headers else b""
            row = source.offset, hash((record.key, headers, record.value)), partition.partition, record.offset
            rows[input_name(source.topic, source.stream) if source.topic else None, source.partition].append(
                row
            )
        return rows
