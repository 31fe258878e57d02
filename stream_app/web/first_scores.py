"""Find the score that an id was first given, so that a retried checkout gets the same answer."""

import asyncio
import time

import msgspec
from aiokafka import TopicPartition

from stream_app.kafka.cluster import Cluster
from stream_app.kafka.reader import Reader

FIRST_WINDOW = 256
MAX_RECORDS = 2_000_000
MAX_SEARCHES = 16
KEEP_S = 60
GRACE_S = 2


class Busy(Exception):
    """There is no room for more work."""


class FirstScores:
    """Searches the scores topic from its end, so it works on any worker and after any restart.

    A search outlives the request that began it, and its result is kept for the next retry.
    """

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster, self._topic = cluster, topic
        self._searches: dict[str, asyncio.Task[bytes | None]] = {}
        self._running: set[asyncio.Task[bytes | None]] = set()

    async def find(self, event_id: str) -> bytes | None:
        if event_id not in self._searches:
            if len(self._running) >= MAX_SEARCHES:
                raise Busy
            search = self._searches[event_id] = asyncio.create_task(self._search(event_id))
            self._running.add(search)
            search.add_done_callback(lambda _: self._finished(event_id))
        return await asyncio.shield(self._searches[event_id])

    async def close(self) -> None:
        for search in self._running:
            search.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _finished(self, event_id: str) -> None:
        search = self._searches[event_id]
        self._running.remove(search)
        failed = search.cancelled() or search.exception()
        asyncio.get_running_loop().call_later(0 if failed else KEEP_S, self._searches.pop, event_id)

    async def _search(self, event_id: str) -> bytes | None:
        """Widen the range that was read in both directions: the score may also be about to be committed."""
        prefix = msgspec.json.encode({"id": event_id})[:-1] + b","
        give_up = time.monotonic() + GRACE_S
        seen: dict[TopicPartition, range] = {}
        window = FIRST_WINDOW
        async with Reader(self._cluster) as reader:
            while True:
                older = 0
                for partition, held in (await reader.extents(self._topic)).items():
                    done = seen.get(partition, range(held.stop, held.stop))
                    room = max(0, MAX_RECORDS - sum(map(len, seen.values())))
                    earlier = range(max(held.start, done.start - min(window, room)), done.start)
                    for offsets in (range(done.stop, held.stop), earlier):
                        if found := await _first(reader, partition, offsets, prefix):
                            return found
                    seen[partition] = range(earlier.start, held.stop)
                    older += len(earlier)
                if not older:
                    if time.monotonic() > give_up:
                        return None
                    await asyncio.sleep(0.02)
                window = min(4 * window, MAX_RECORDS)


async def _first(reader: Reader, partition: TopicPartition, offsets: range, prefix: bytes) -> bytes | None:
    async for records in reader.read(partition, offsets.start, offsets.stop):
        for record in records:
            if record.value and record.value.startswith(prefix):
                return record.value
    return None
