"""Producers and consumers for everything outside the worker's transactions."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from stream_app.kafka.client import Client
from stream_app.kafka.cluster import Cluster, ConnectionFailed

BATCH_BYTES = 256 * 1024  # under the smallest max.message.bytes that an app accepts
STALL_TIMEOUT_S = 60
CLOSE_TIMEOUT_S = 2


@asynccontextmanager
async def open_producer(cluster: Cluster, **options: Any) -> AsyncIterator[AIOKafkaProducer]:
    """An idempotent producer: its retries neither repeat nor reorder records."""
    producer = AIOKafkaProducer(**cluster.client_options(), enable_idempotence=True, **options)
    Client.adopt(producer.client, cluster)
    try:
        await producer.start()
        yield producer
    finally:
        with suppress(TimeoutError):  # it would wait for ever to flush to a broker that is gone
            await asyncio.wait_for(producer.stop(), CLOSE_TIMEOUT_S)


@asynccontextmanager
async def open_reader(cluster: Cluster, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
    """A consumer of committed records that belongs to no group."""
    settings = {"isolation_level": "read_committed", "auto_offset_reset": "earliest", "fetch_max_wait_ms": 50}
    consumer = AIOKafkaConsumer(**cluster.client_options(), enable_auto_commit=False, **settings | options)
    Client.adopt(consumer._client, cluster)
    try:
        await consumer.start()
        yield consumer
    finally:
        await consumer.stop()


@asynccontextmanager
async def patience(doing: str) -> AsyncIterator[None]:
    """Turn a Kafka error, or a wait with no end, into one line."""
    try:
        async with asyncio.timeout(STALL_TIMEOUT_S):
            yield
    except TimeoutError:
        raise ConnectionFailed(f"Kafka gave no answer for {STALL_TIMEOUT_S} seconds while {doing}") from None
    except KafkaError as error:
        raise ConnectionFailed(f"Kafka failed while {doing}: {error}") from None


async def append(
    producer: AIOKafkaProducer, topic: str, partition: int, records: Iterable[tuple[bytes | None, bytes]]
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


async def extents(reader: AIOKafkaConsumer, topic: str) -> dict[TopicPartition, range]:
    """The offsets that each partition holds now; nothing if there is no such topic."""
    async with patience(f"looking up {topic}"):
        if topic not in await reader.topics():
            return {}
        first = TopicPartition(topic, 0)
        reader.assign([first])  # a consumer keeps metadata only for assigned topics
        reader.pause(first)  # or each question would queue behind a fetch that waits for records
        await reader.beginning_offsets([first])
        partitions = [TopicPartition(topic, number) for number in sorted(reader.partitions_for_topic(topic))]
        starts, ends = await reader.beginning_offsets(partitions), await reader.end_offsets(partitions)
    return {partition: range(starts[partition], ends[partition]) for partition in partitions}


async def read(
    reader: AIOKafkaConsumer, partition: TopicPartition, offsets: range
) -> AsyncIterator[list[ConsumerRecord]]:
    """The committed records at these offsets, which must not reach past the partition's end."""
    if not offsets:
        return
    reader.assign([partition])
    reader.seek(partition, position := offsets.start)
    while position < offsets.stop:
        async with patience(f"reading {partition.topic}"):
            records: list[ConsumerRecord] = []
            while not records and position < offsets.stop:
                fetched = await reader.getmany(timeout_ms=50, max_records=offsets.stop - position)
                records = [record for record in fetched.get(partition, ()) if record.offset < offsets.stop]
                position = await reader.position(partition)
        if records:
            yield records
