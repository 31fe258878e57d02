"""Fetched records as the events, the rejects and the passed-over records of the streams that read a topic."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from aiokafka import TopicPartition

from stream_app.batch.columns import Columns, Rows, concat, take
from stream_app.kafka.reader import Record
from stream_app.kafka.registry import NO_REGISTRY, is_framed
from stream_app.messages import Decoder


class Rejected(NamedTuple):
    stream: str
    partition: int
    record: Record
    reason: str
    cause: str


class Arrivals(NamedTuple):
    """Decoded events, beside the Kafka record and the partition that each came from."""

    events: Columns
    records: np.ndarray
    partitions: np.ndarray

    @classmethod
    def joined(cls, parts: list[Arrivals]) -> Arrivals:
        if len(parts := [part for part in parts if len(part.records)]) < 2:
            return parts[0] if parts else NOTHING
        events, records, partitions = zip(*parts, strict=True)
        return cls(concat(events), np.concatenate(records), np.concatenate(partitions))

    def take(self, rows: Rows) -> Arrivals:
        return Arrivals(take(self.events, rows), self.records[rows], self.partitions[rows])


NOTHING = Arrivals({}, np.empty(0, object), np.empty(0))


class Sorted(NamedTuple):
    """What became of one partition's records, each part in the order of their offsets."""

    arrivals: Arrivals
    rejected: list[Rejected]
    passed: list[tuple[Record, str]]  # with the stream that passed it over


def sort_out(
    decoders: Mapping[str, Decoder],
    fetched: Mapping[TopicPartition, list[Record]],
    payloads: Sequence[bytes | None],
) -> dict[TopicPartition, Sorted]:
    """All of a topic's partitions are decoded together, as a call costs more than a few records do.

    A record is an event of every stream that picks it. Of those that refuse it alike, the last does.
    """
    records = [record for some in fetched.values() for record in some]
    sources, sizes = list(fetched), [len(some) for some in fetched.values()]
    owners = np.repeat(np.arange(len(sources)), sizes)
    batches, chosen = [], []
    rejects: dict[tuple[int, str], tuple[str, str]] = {}
    passed: list[tuple[int, str]] = []
    for stream, decoder in decoders.items():
        decoded = decoder.decode(payloads)
        passed += [(row, stream) for row in decoded.passed(len(records)).tolist()]
        for row, reason, cause in decoded.rejects:
            if cause != "too_large" and is_framed(payloads[row]):
                reason, cause = NO_REGISTRY.reason, NO_REGISTRY.cause
            passed += [(row, rejects[row, reason][0])] if (row, reason) in rejects else []
            rejects[row, reason] = stream, cause
        batches.append(decoded.batch)
        chosen.append(decoded.rows)

    events, rows = concat(batches), np.concatenate(chosen)
    if len(batches) > 1:
        order = np.argsort(rows, kind="stable")
        events, rows = take(events, order), rows[order]
    partitions = np.array([float(source.partition) for source in sources])[owners[rows]]
    arrivals = Arrivals(events, np.fromiter(records, object, len(records))[rows], partitions)
    stops = np.searchsorted(rows, np.cumsum(sizes)).tolist()
    parts = [Sorted(arrivals.take(slice(*span)), [], []) for span in zip([0, *stops], stops, strict=False)]
    for (row, reason), (stream, cause) in sorted(rejects.items()):
        parts[owners[row]].rejected.append(
            Rejected(stream, sources[owners[row]].partition, records[row], reason, cause)
        )
    for row, stream in sorted(passed):
        parts[owners[row]].passed.append((records[row], stream))
    return dict(zip(sources, parts, strict=True))
