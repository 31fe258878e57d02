"""Intake's source: input records decoded, merged by event time and cut into micro-batches."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np
from aiokafka import TopicPartition

from stream_app.batch.columns import AT
from stream_app.errors import OffsetGone
from stream_app.kafka.reader import WAIT_S, Reader, Record
from stream_app.kafka.registry import RegistryDown, as_json
from stream_app.messages import Decoder
from stream_app.protocol.layout import COMMANDS, Layout
from stream_app.protocol.records import Named, Offsets, Passed
from stream_app.spec import TRANSACTIONS, Spec
from stream_app.worker.arrivals import NOTHING, Arrivals, Rejected, sort_out
from stream_app.worker.merge import merge

MAX_BATCH, WIDE_BATCH = 16_384, 8192
WIDE_FEATURES = 32  # from here on, the messages of a whole batch would take tens of megabytes
DISCOVER_S = 5
IDENTIFY_S = 1
ASK_AGAIN_S = 1
_offset = attrgetter("offset")


@dataclass
class InputBatch:
    """The next input records to be given an order. It holds commands or events, never both."""

    offsets: Offsets  # where every input stands after it
    arrivals: Arrivals = NOTHING
    rejected: list[Rejected] = field(default_factory=list)
    commands: list[Record] = field(default_factory=list)
    last: dict[TopicPartition, Record] = field(default_factory=dict)  # of each partition that it draws on
    passed: Passed = field(default_factory=dict)
    obstacle: str | None = None  # why nothing can be read
    behind: bool = True  # transactions may be waiting on the broker


@dataclass
class Queue:
    """What has been fetched from one partition and not yet cut."""

    arrivals: Arrivals = NOTHING
    rejected: deque[Rejected] = field(default_factory=deque)
    passed: deque[tuple[Record, str]] = field(default_factory=deque)
    refill_at: int = 0
    skipped: bool = False  # by the latest fetch, so the broker may hold more than its lag says

    @property
    def size(self) -> int:
        return len(self.arrivals.records) + len(self.rejected) + len(self.passed)


class Inputs:
    """Memory is bounded: a partition is fetched only once half of its last fetch has been cut."""

    def __init__(self, layout: Layout, reader: Reader, offsets: Offsets, spec: Spec, topics: Named) -> None:
        """The offsets hold for the `topics` with these ids."""
        self._ids = dict(topics.values())
        self._identified = -np.inf, 0
        self._layout, self._reader, self._offsets = layout, reader, offsets
        self._commands = layout.partition(COMMANDS)
        self._queues: dict[TopicPartition, Queue] = {}
        self._waiting: list[Record] = []
        self._prefetch: asyncio.Task[None] | None = None
        self._discovered_at = -np.inf
        self._spec = spec
        self._decoders: dict[str, dict[str, Decoder]] = {}  # by topic and stream
        self._undecoded: dict[TopicPartition, list[Record]] = {}
        self._obstacle: str | None = None

    @property
    def lag(self) -> int:
        return sum(self._reader.lag(source) + queue.size for source, queue in self._queues.items())

    async def next(self, spec: Spec, commands_only: bool) -> InputBatch:
        """Whatever has arrived, up to MAX_BATCH events; an empty batch after a short wait for nothing."""
        prefetch, self._prefetch = self._prefetch, None
        if prefetch:
            await prefetch
        if spec is not self._spec:
            # A new model may read other fields, so what is queued must be decoded again.
            self._spec, self._decoders, self._queues, self._discovered_at = spec, {}, {}, -np.inf
            self._undecoded = {}
        if time.monotonic() - self._discovered_at > DISCOVER_S:
            await self._discover()
        if not prefetch:
            await self._fetch(commands_only)
        if self._undecoded:  # to go on without those records would change the order
            await asyncio.sleep(ASK_AGAIN_S)
            return InputBatch(self._offsets, obstacle=self._obstacle)

        if self._waiting or self._reader.lag(self._commands) or commands_only:
            commands, self._waiting = self._waiting, []
            self._advance({self._commands: self._reader.positions[self._commands]})
            batch = InputBatch(self._offsets, commands=commands)
        else:
            batch = self._cut()
        if self._reader.lag(self._commands) or (self.lag and not commands_only):
            self._prefetch = asyncio.create_task(self._fetch(commands_only))  # overlaps this batch's commit
        return batch

    async def aclose(self) -> None:
        if self._prefetch:
            self._prefetch.cancel()
            await asyncio.gather(self._prefetch, return_exceptions=True)

    async def _discover(self) -> None:
        """Look for new partitions. Queues are kept in the order that breaks ties in event time."""
        readers = self._layout.topics.readers(self._spec)
        if self._commands not in self._reader.positions:
            await self._resume(self._commands)
        for topic, streams in readers.items():
            if topic not in self._decoders:
                self._decoders[topic] = {stream: Decoder(self._spec, stream) for stream in streams}
            for source in await self._reader.partitions(topic):
                if source not in self._queues:
                    await self._resume(source)
                    self._queues[source] = Queue()
        ranked = sorted(self._queues.items(), key=lambda item: (list(readers).index(item[0].topic), item[0]))
        self._queues, self._discovered_at = dict(ranked), time.monotonic()

    async def _resume(self, source: TopicPartition) -> None:
        stored = self._offsets.get(source.topic, {}).get(source.partition)
        self._reader.positions[source] = await self._reader.start(source) if stored is None else stored

    async def _fetch(self, commands_only: bool) -> None:
        if not self._undecoded:
            self._undecoded = await self._poll(commands_only)
        try:
            for topic in {source.topic for source in self._undecoded}:
                await self._decode(topic)
        except RegistryDown as error:
            self._obstacle = str(error)

    async def _poll(self, commands_only: bool) -> dict[TopicPartition, list[Record]]:
        queues = {} if commands_only else self._queues
        for queue in queues.values():
            queue.skipped = queue.size > queue.refill_at
        # Transactions first, so a report or command written before one of them is seen in the same reply.
        low = [source for source, queue in reversed(queues.items()) if not queue.skipped]
        busy = any(queue.size for queue in queues.values())
        fetched = await self._reader.poll([*low, self._commands], 0 if busy else WAIT_S)
        await self._identify()
        self._waiting += fetched.pop(self._commands, [])
        return fetched

    async def _identify(self) -> None:
        """Fetches go by name. Replacing a topic makes one fail, unless we were not asking for a while."""
        when, setbacks = self._identified
        if time.monotonic() - when > IDENTIFY_S or setbacks != self._reader.setbacks:
            self._identified = time.monotonic(), self._reader.setbacks
            found = (await self._reader.identities(self._ids)).topics
            if replaced := [name for name, known in self._ids.items() if found.get(name) != known]:
                raise OffsetGone(f"topic {replaced[0]} is not the one that was being read")

    async def _decode(self, topic: str) -> None:
        fetched = {source: records for source, records in self._undecoded.items() if source.topic == topic}
        values = [record.value for some in fetched.values() for record in some]
        parts = sort_out(self._decoders[topic], fetched, await as_json(self._layout.cluster, values))
        for source, (arrivals, rejected, passed) in parts.items():
            queue = self._queues[source]
            queue.arrivals = Arrivals.joined([queue.arrivals, arrivals])
            queue.rejected += rejected
            queue.passed += passed
            queue.refill_at = len(self._undecoded.pop(source)) // 2

    def _merged(self) -> tuple[Arrivals, dict[TopicPartition, Record]]:
        """Take the next events from the queues. Also returns each partition's last record among them."""
        live = {s: q for s, q in self._queues.items() if len(q.arrivals.records) or self._reader.lag(s)}
        chosen, last = NOTHING, {}
        if live:
            times = [queue.arrivals.events.get(AT, np.empty(0)) for queue in live.values()]
            unread = [queue.skipped or self._reader.lag(source) > 0 for source, queue in live.items()]
            wide = len(self._spec.features) >= WIDE_FEATURES
            counts, order = merge(times, unread, WIDE_BATCH if wide else MAX_BATCH)
            heads, rests = [], []
            for (source, queue), count in zip(live.items(), counts, strict=True):
                if count:
                    queued, whole = queue.arrivals, count
                    last[source] = queued.records[count - 1]
                    while whole < len(queued.records) and queued.records[whole] is last[source]:
                        whole += 1  # one record's events stay together
                    heads.append(queued.take(slice(count)))
                    rests += [queued.take(slice(count, whole))] if whole > count else []
                    queue.arrivals = (
                        queued.take(slice(whole, None)) if whole < len(queued.records) else NOTHING
                    )
            chosen = Arrivals.joined(heads).take(order) if len(heads) > 1 else Arrivals.joined(heads)
            chosen = Arrivals.joined([chosen, *rests])
        return chosen, last

    def _cut(self) -> InputBatch:
        chosen, last = self._merged()
        batch, reached = InputBatch({}, chosen, last=last), {}
        for source, queue in self._queues.items():
            waiting, others = queue.arrivals.records, []
            reached[source] = offset = waiting[0].offset if len(waiting) else self._reader.positions[source]
            while queue.rejected and queue.rejected[0].record.offset < offset:
                batch.rejected.append(queue.rejected.popleft())
                others.append(batch.rejected[-1].record)
            while queue.passed and queue.passed[0][0].offset < offset:
                record, stream = queue.passed.popleft()
                batch.passed.setdefault(stream, {}).setdefault(source.partition, []).append(record.offset)
                others.append(record)
            if others:
                last[source] = max([*others, last.get(source, others[0])], key=_offset)
        scored = [source for source in self._queues if source.topic == self._layout.topics[TRANSACTIONS]]
        batch.behind = any(self._queues[source].size or self._reader.lag(source) for source in scored)
        self._advance(reached | {self._commands: self._reader.positions[self._commands]})
        batch.offsets = self._offsets
        return batch

    def _advance(self, reached: dict[TopicPartition, int]) -> None:
        self._offsets = {topic: dict(offsets) for topic, offsets in self._offsets.items()}
        for source, offset in reached.items():
            self._offsets.setdefault(source.topic, {})[source.partition] = offset
