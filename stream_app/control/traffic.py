"""Published scores, read back from Kafka: the latest, and the latest that have a mature label."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import msgspec
import numpy as np
from aiokafka import TopicPartition

from stream_app.batch.columns import TIME, Columns, concat
from stream_app.control.labels import Labeller
from stream_app.errors import InputError
from stream_app.kafka.reader import Reader
from stream_app.kafka.registry import as_json
from stream_app.kafka.topics import Topics
from stream_app.messages import Decoder, Source
from stream_app.protocol.layout import SCORES
from stream_app.spec import TRANSACTIONS, Spec

PROBE_OFFSETS = 32


class Score(msgspec.Struct, gc=False):
    score: float
    decision: str
    model: str
    source: Source
    features: dict[str, Any]
    shadow_score: float | msgspec.UnsetType | None = msgspec.UNSET
    shadow_decision: str | None = None


@dataclass
class Traffic:
    reader: Reader
    topics: Topics
    spec: Spec

    async def latest(self, limit: int) -> list[Score]:
        held = await self.reader.extents(self.topics[SCORES])
        scores = []
        for partition, offsets in held.items():
            scores += await self._scores(partition, offsets[-max(1, limit // len(held)) :])
        return scores

    async def matured(self, limit: int, wait_us: float) -> list[tuple[Score, bool]]:
        """The latest scores that are `wait_us` old in event time, each with whether a report names it."""
        labeller = await Labeller.read(self.reader, self.topics, self.spec, wait_us)
        held, cutoff, labelled = await self.reader.extents(self.topics[SCORES]), labeller.matured_until, []
        for partition, offsets in held.items():
            low, high = 0, len(offsets)
            while high - low > PROBE_OFFSETS:
                middle = (low + high) // 2
                # A median, which one absurd timestamp cannot move. What has expired is infinitely old.
                scores, rows = await self._with_inputs(partition, offsets[middle:][:PROBE_OFFSETS])
                low, high = (low, middle) if scores and np.median(rows[TIME]) > cutoff else (middle, high)
            window = offsets[: high + PROBE_OFFSETS][-max(1, limit // len(held)) :]
            scores, rows = await self._with_inputs(partition, window)
            if scores:
                frauds = (labeller.of(self.spec, rows) == 1).tolist()
                labelled += list(compress(zip(scores, frauds, strict=True), rows[TIME] <= cutoff))
        return labelled

    async def _scores(self, partition: TopicPartition, offsets: range) -> list[Score]:
        decode, fetches = (
            msgspec.json.Decoder(Score).decode,
            self.reader.read(partition, offsets.start, offsets.stop),
        )
        try:
            return [decode(record.value or b"") async for records in fetches for record in records]
        except msgspec.DecodeError as error:
            raise InputError(f"{partition.topic} holds a record that is not a score: {error}") from None

    async def _with_inputs(self, partition: TopicPartition, offsets: range) -> tuple[list[Score], Columns]:
        """The scores whose transactions are still kept, and those transactions."""
        everyone, decoder, found, batches = await self._scores(partition, offsets), Decoder(self.spec), [], []
        for source, held in (await self.reader.extents(self.topics[TRANSACTIONS])).items():
            wanted = {
                each.source.offset: each for each in everyone if each.source.partition == source.partition
            }
            first, last = max(held.start, min(wanted, default=0)), min(held.stop - 1, max(wanted, default=-1))
            async for records in self.reader.read(source, first, last + 1):
                chosen = [record for record in records if record.offset in wanted]
                batch, rows, _ = decoder.decode(await as_json(self.reader.cluster, [r.value for r in chosen]))
                found += [wanted[chosen[row].offset] for row in rows]
                batches.append(batch)
        return found, concat(batches)
