"""aiokafka's transactional producer, fed whole lists of records."""

import asyncio
import time
from collections import deque
from itertools import count, repeat
from typing import Any

import numpy as np
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.producer import sender

BATCH_BYTES = 768 << 10
RECORD_OVERHEAD_BYTES = 20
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


def _batch_rows(keys: list[bytes | None], values: list[bytes | None]) -> list[slice]:
    """Runs of records that stay within BATCH_BYTES; a larger record goes alone."""
    total = len(keys)
    size = sum(map(len, filter(None, keys))) + sum(map(len, filter(None, values)))
    if size + total * RECORD_OVERHEAD_BYTES <= BATCH_BYTES:
        return [slice(0, total)]
    ends = np.cumsum(_sizes(keys) + _sizes(values) + RECORD_OVERHEAD_BYTES)
    runs, start = [], 0
    while start < total:
        limit = (ends[start - 1] if start else 0) + BATCH_BYTES
        stop = max(start + 1, int(np.searchsorted(ends, limit, "right")))
        runs.append(slice(start, stop))
        start = stop
    return runs


def _sizes(items: list[bytes | None]) -> np.ndarray:
    return np.array([len(item) if item else 0 for item in items])
