"""Read published scores back, and label those that are old enough with the fraud reports."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition

from stream_app.columns import TIME, Columns, keys_of
from stream_app.errors import InputError
from stream_app.kafka.clients import extents, read
from stream_app.kafka.topics import Topics
from stream_app.messages import Decoder, Source
from stream_app.spec import FRAUDS, TRANSACTIONS, Spec

PROBE_OFFSETS = 32


class Score(msgspec.Struct, gc=False):
    score: float
    decision: str
    model: str
    source: Source
    features: dict[str, Any]
    shadow_score: float | msgspec.UnsetType | None = msgspec.UNSET
    shadow_decision: str | None = None


class Transaction(NamedTuple):
    time: float
    identity: Hashable


@dataclass
class Traffic:
    reader: AIOKafkaConsumer
    topics: Topics
    spec: Spec

    async def latest(self, limit: int) -> list[Score]:
        held = await extents(self.reader, self.topics["scores"])
        scores = []
        for partition, offsets in held.items():
            scores += await self._scores(partition, offsets[-max(1, limit // len(held)) :])
        return scores

    async def matured(self, limit: int, wait_us: float) -> list[tuple[Score, bool]]:
        """The latest scores that are `wait_us` old in event time, each with whether a report names it."""
        held = await extents(self.reader, self.topics["scores"])
        inputs = await extents(self.reader, self.topics[TRANSACTIONS])
        newest = [
            await self._time_at(part, offsets[-PROBE_OFFSETS:], inputs) for part, offsets in held.items()
        ]
        cutoff = max(newest, default=-np.inf) - wait_us
        reported = await self._reported()
        labelled = []
        for partition, offsets in held.items():
            low, high = 0, len(offsets)
            while high - low > PROBE_OFFSETS:
                middle = (low + high) // 2
                if await self._time_at(partition, offsets[middle:][:PROBE_OFFSETS], inputs) <= cutoff:
                    low = middle
                else:
                    high = middle
            window = offsets[: high + PROBE_OFFSETS][-max(1, limit // len(held)) :]
            scores = await self._scores(partition, window)
            transactions = await self._transactions(scores, inputs)
            for score in scores:
                if (transaction := transactions.get(score.source)) and transaction.time <= cutoff:
                    labelled.append((score, transaction.identity in reported))
        return labelled

    async def _scores(self, partition: TopicPartition, offsets: range) -> list[Score]:
        decode = msgspec.json.Decoder(Score).decode
        try:
            return [
                decode(r.value or b"") async for part in read(self.reader, partition, offsets) for r in part
            ]
        except msgspec.DecodeError as error:
            raise InputError(f"{partition.topic} holds a record that is not a score: {error}") from None

    async def _time_at(
        self, partition: TopicPartition, offsets: range, inputs: dict[TopicPartition, range]
    ) -> float:
        """A median, which one absurd timestamp cannot move. What has expired is infinitely old."""
        transactions = await self._transactions(await self._scores(partition, offsets), inputs)
        return float(np.median([each.time for each in transactions.values()] or -np.inf))

    async def _transactions(
        self, scores: list[Score], inputs: dict[TopicPartition, range]
    ) -> dict[Source, Transaction]:
        decoder = Decoder(self.spec, TRANSACTIONS)
        found = {}
        for partition, held in inputs.items():
            wanted = {
                score.source.offset for score in scores if score.source.partition == partition.partition
            }
            span = range(max(held.start, min(wanted, default=0)), min(held.stop, max(wanted, default=-1) + 1))
            async for records in read(self.reader, partition, span):
                chosen = [record for record in records if record.offset in wanted]
                batch, rows, _ = decoder.decode([record.value for record in chosen])
                for row, time, identity in zip(rows, batch[TIME], self._identities(batch), strict=True):
                    found[Source(partition.partition, chosen[row].offset)] = Transaction(time, identity)
        return found

    async def _reported(self) -> set[Hashable]:
        decoder = Decoder(self.spec, FRAUDS, timed=False)
        reported: set[Hashable] = set()
        for partition, offsets in (await extents(self.reader, self.topics[FRAUDS])).items():
            async for records in read(self.reader, partition, offsets):
                reported.update(self._identities(decoder.decode([record.value for record in records]).batch))
        return reported

    def _identities(self, batch: Columns) -> Iterable[Hashable]:
        """What a report shares with its transaction: the id, or without one every field."""
        if self.spec.events.id:
            return batch[self.spec.events.id].to_list()
        return map(bytes, np.hstack([keys_of(batch[name]) for name in (TIME, *self.spec.fields)]))
