"""What waits in an app's topics, and since when nothing has taken any of it."""

import asyncio
import time
from collections.abc import Hashable
from typing import NamedTuple

from aiokafka import TopicPartition

from stream_app.kafka.reader import Reader
from stream_app.protocol.layout import COMMANDS, Layout
from stream_app.protocol.records import Position, Serving
from stream_app.spec import TRANSACTIONS

COUNTED_OFFSETS = 20_000  # of each partition; further back in the queue, an offset is taken for a record
COUNTING_S = 0.5


class Wait(NamedTuple):
    size: int
    since: float  # the first look that found it where it is now


class Flow(NamedTuple):
    """One look at an app. Times are on the looker's monotonic clock, so no other clock can mislead."""

    at: float
    position: Position
    lag: dict[str, int]  # records not yet journalled, by input topic
    intake: Wait | None  # those that intake could read
    scorers: dict[int, Wait]  # journal entries, with several shards
    held: dict[TopicPartition, Wait]  # records in or behind an upstream transaction that is open
    entrances: list[TopicPartition]  # the partitions of the transactions topic

    @property
    def unscored_entries(self) -> int:
        return sum(wait.size for wait in self.scorers.values())

    @property
    def waits(self) -> list[Wait]:
        return [*filter(None, [self.intake]), *self.scorers.values(), *self.held.values()]


class FlowMeter:
    """Reads committed positions, so it is as true from outside as in a worker, whatever the stages do."""

    def __init__(self, layout: Layout, reader: Reader) -> None:
        self._layout, self._reader = layout, reader
        self._waits: dict[Hashable, tuple[object, float]] = {}
        self._counts: dict[TopicPartition, tuple[range, int]] = {}
        self._last: Position | None = None

    async def look(self) -> Flow:
        layout, reader = self._layout, self._reader
        # Read backwards along the path of an event, so that no stage seems ahead of the one that feeds it.
        next_turns = await layout.next_turns(reader)
        position = await layout.position(reader) or Position(Serving(""))
        lag = dict.fromkeys(self._inputs(position), 0)
        sources = [source for topic in lag for source in await reader.partitions(topic)]
        spans = await asyncio.gather(*(self._spans(source, position) for source in sources))

        earlier, self._waits, now = self._waits, {}, time.monotonic()

        def wait(name: Hashable, size: int, place: object) -> Wait:
            before, since = earlier.get(name, (None, now))
            self._waits[name] = place, since if before == place else now
            return Wait(size, self._waits[name][1])

        # Counting means fetching, which is not worth it while intake is on its way through the same records.
        standing = self._last is None or self._last.offsets == position.offsets
        self._last, readable, held = position, 0, {}
        for source, (ready, blocked) in zip(sources, spans, strict=True):
            records = await self._count(source, ready, now + COUNTING_S) if standing else len(ready)
            readable += records
            lag[source.topic] += records + len(blocked)
            if blocked:
                held[source] = wait(source, len(blocked), blocked.start)
        if not lag.get(layout.topics[COMMANDS]):
            lag.pop(layout.topics[COMMANDS], None)
        intake = wait("intake", readable, position.offsets) if readable else None
        scorers = {
            number: wait(number, len(range(turn, position.turns, layout.shards)), turn)
            for number, turn in enumerate(next_turns)
            if turn < position.turns
        }
        entrances = [source for source in sources if source.topic == layout.topics[TRANSACTIONS]]
        return Flow(now, position, lag, intake, scorers, held, entrances)

    def _inputs(self, position: Position) -> list[str]:
        """Also those that intake has yet to read."""
        named = (self._layout.topics[role] for role in (TRANSACTIONS, *position.inputs, COMMANDS))
        return [topic for topic in (*named, *position.offsets) if topic in self._layout.counts]

    async def _spans(self, source: TopicPartition, position: Position) -> tuple[range, range]:
        """The offsets that intake can read, and those that an open transaction keeps from it."""
        read = position.offsets.get(source.topic, {}).get(source.partition)
        first = await self._reader.start(source) if read is None else read
        written = await self._reader.end(source, committed=False)  # first, or new records would seem held
        stable = await self._reader.end(source) if written > first else written
        return range(first, stable), range(stable, written)

    async def _count(self, source: TopicPartition, span: range, deadline: float) -> int:
        """Transaction markers and aborted records take up offsets, but nobody waits for them."""
        head = span[:COUNTED_OFFSETS]
        done, count = self._counts.get(source, (head[:0], 0))
        if done.start != head.start or done.stop > head.stop:
            done, count = head[:0], 0
        reached = done.stop
        if reached < head.stop and time.monotonic() < deadline:
            first = max(reached, await self._reader.start(source))
            async for records in self._reader.read(source, first, head.stop):
                count += len(records)
                if time.monotonic() > deadline:
                    reached = records[-1].offset + 1
                    break
            else:
                reached = head.stop
        self._counts[source] = range(head.start, reached), count
        return count + len(range(reached, span.stop))
