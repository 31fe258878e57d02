"""aiokafka's transactional producer, fed whole lists of records."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from itertools import count, repeat
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.producer import sender

BATCH_BYTES = 900_000
RECORD_OVERHEAD_BYTES = 20
FIRST_GUESS = 1000  # records in a batch
METADATA_PAUSE_S = 0.2

# A broker finishes a transaction just after acknowledging it, and refuses the next one until then.
# aiokafka waits 20 ms to ask again, which would be most of a score's latency.
sender.BACKOFF_OVERRIDE = 0.001


class BatchProducer(AIOKafkaProducer):
    def __init__(self, **options: Any) -> None:
        # `enqueue` decides where a batch ends, so the builder must never refuse a record.
        super().__init__(**options, max_batch_size=1 << 30)
        self._update_metadata, self.client._metadata_update = self.client._metadata_update, self._paced
        self._next_update = 0.0

    async def _paced(self, *arguments: Any) -> bool:
        """While a partition has no leader, aiokafka asks for metadata in a loop with no pause."""
        await asyncio.sleep(self._next_update - time.monotonic())
        self._next_update = time.monotonic() + METADATA_PAUSE_S
        return await self._update_metadata(*arguments)

    def enqueue(
        self, partition: TopicPartition, keys: list[bytes | None], values: list[bytes | None]
    ) -> list[tuple[asyncio.Future[Any], int]]:
        """Queue records without a Python call for each. Returns each batch's future and record count."""
        timestamp_ms = int(time.time() * 1000)
        batches = []
        for rows in _batch_rows(keys, values):
            builder = self.create_batch()
            appended = map(
                builder._builder.append, count(), repeat(timestamp_ms), keys[rows], values[rows], repeat([])
            )
            deque(appended, maxlen=0)
            size = builder._relative_offset = rows.stop - rows.start
            batches.append((self._message_accumulator._append_batch(builder, partition).future, size))
        return batches

    async def abandon(self) -> None:
        """Stop at once. `stop` would first wait for unsent records, for ever if the broker is away."""
        self._closed = True
        if (task := self._sender.sender_task) is not None:
            while not task.done():
                task.cancel()
                await asyncio.sleep(0)
            await asyncio.gather(task, return_exceptions=True)
        await self.client.close()


def _batch_rows(keys: list[bytes | None], values: list[bytes | None]) -> Iterator[slice]:
    """Runs of records that stay within BATCH_BYTES; a larger record goes alone."""
    start, guess = 0, FIRST_GUESS
    while start < len(keys):
        rows = slice(start, min(start + guess, len(keys)))
        size = sum(map(len, filter(None, keys[rows]))) + sum(map(len, filter(None, values[rows])))
        size += (taken := rows.stop - start) * RECORD_OVERHEAD_BYTES
        guess = max(1, int(0.9 * taken * BATCH_BYTES / size))
        if size <= BATCH_BYTES or taken == 1:
            yield rows
            start = rows.stop
