"""Producers: a plain one for commands, and the transactional one, which is fed whole lists of records."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.producer import sender

from stream_app.batch.packed import Packed
from stream_app.kafka.client import Client
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.record_batches import MAX_BATCH_BYTES, batches_of

type Producer = AIOKafkaProducer

BATCH_BYTES = 256 * 1024  # under the smallest max.message.bytes that an app accepts
CLOSE_TIMEOUT_S = 2
METADATA_PAUSE_S = 0.2

# A broker finishes a transaction just after acknowledging it, and refuses the next one until then.
# aiokafka waits 20 ms to ask again, which would be most of a score's latency.
sender.BACKOFF_OVERRIDE = 0.001


@asynccontextmanager
async def open_producer(cluster: Cluster, **options: Any) -> AsyncIterator[Producer]:
    """An idempotent producer: its retries neither repeat nor reorder records."""
    producer = AIOKafkaProducer(**cluster.client_options(), enable_idempotence=True, **options)
    Client.adopt(producer.client, cluster)
    try:
        await producer.start()
        yield producer
    finally:
        with suppress(TimeoutError):  # it would wait for ever to flush to a broker that is gone
            await asyncio.wait_for(producer.stop(), CLOSE_TIMEOUT_S)


async def append(
    producer: Producer, topic: str, partition: int, records: Iterable[tuple[bytes | None, bytes]]
) -> None:
    """Write (key, value) pairs in order, and return when the broker has them all."""
    deliveries = []
    batch = producer.create_batch()
    for key, value in records:
        while batch.append(timestamp=None, key=key, value=value) is None:
            deliveries.append(await producer.send_batch(batch, topic, partition=partition))
            batch = producer.create_batch()
    if batch.record_count():
        deliveries.append(await producer.send_batch(batch, topic, partition=partition))
    await asyncio.gather(*deliveries)


class BatchProducer(AIOKafkaProducer):
    def __init__(self, cluster: Cluster, limits: Mapping[str, int], **options: Any) -> None:
        """`limits` are the topics' `max.message.bytes`, which Kafka applies to a whole batch."""
        super().__init__(**cluster.client_options(), **options)
        Client.adopt(self.client, cluster)
        self._limits = limits
        self._update_metadata, self.client._metadata_update = self.client._metadata_update, self._paced
        self._next_update = 0.0

    async def _paced(self, *arguments: Any) -> bool:
        """While a partition has no leader, aiokafka asks for metadata in a loop with no pause."""
        await asyncio.sleep(self._next_update - time.monotonic())
        self._next_update = time.monotonic() + METADATA_PAUSE_S
        return await self._update_metadata(*arguments)

    def enqueue(
        self, partition: TopicPartition, keys: Packed, values: Packed, headers: Packed
    ) -> list[tuple[asyncio.Future[Any], int]]:
        """Queue records without a Python call for each. Returns each batch's future and record count."""
        limit = min(MAX_BATCH_BYTES, self._limits.get(partition.topic, MAX_BATCH_BYTES))
        return [
            (self._message_accumulator._append_batch(batch, partition).future, batch.record_count())
            for batch in batches_of(keys, values, headers, limit)
        ]

    async def abandon(self) -> None:
        """Stop at once. `stop` would first wait for unsent records, for ever if the broker is away."""
        self._closed = True
        if (task := self._sender.sender_task) is not None:
            while not task.done():
                task.cancel()
                await asyncio.sleep(0)
            await asyncio.gather(task, return_exceptions=True)
        await self.client.close()
