"""Intake's source: input records decoded, merged by event time and cut into micro-batches."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from aiokafka import TopicPartition

from stream_app.batch.columns import AT, Columns, Rows, concat, take
from stream_app.errors import OffsetGone
from stream_app.kafka.reader import WAIT_S, Reader, Record
from stream_app.messages import Decoder
from stream_app.protocol.layout import COMMANDS, Layout
from stream_app.protocol.records import Named, Offsets
from stream_app.spec import FRAUDS, TRANSACTIONS, Spec
from stream_app.worker.merge import merge

MAX_BATCH, WIDE_BATCH = 16_384, 8192
WIDE_FEATURES = 32  # from here on, the messages of a whole batch would take tens of megabytes
DISCOVER_S = 5
IDENTIFY_S = 1
_offset = attrgetter("offset")


class Rejected(NamedTuple):
    source: TopicPartition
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


@dataclass
class InputBatch:
    """The next input records to be given an order. It holds commands or events, never both."""

    offsets: Offsets  # where every input stands after it
    arrivals: Arrivals = NOTHING
    rejected: list[Rejected] = field(default_factory=list)
    commands: list[Record] = field(default_factory=list)
    last: dict[TopicPartition, Record] = field(default_factory=dict)  # of each partition that it draws on


@dataclass
class Queue:
    """What has been fetched from one partition and not yet cut."""

    stream: str
    arrivals: Arrivals = NOTHING
    rejected: deque[Rejected] = field(default_factory=deque)
    refill_at: int = 0
    skipped: bool = False  # by the latest fetch, so the broker may hold more than its lag says

    @property
    def size(self) -> int:
        return len(self.arrivals.records) + len(self.rejected)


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
        self._decoders: dict[str, Decoder] = {}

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
        if time.monotonic() - self._discovered_at > DISCOVER_S:
            await self._discover()
        if not prefetch:
            await self._fetch(commands_only)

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
        streams = [*self._spec.reference, FRAUDS, TRANSACTIONS]
        if self._commands not in self._reader.positions:
            await self._resume(self._commands)
        for stream in streams:
            for source in await self._reader.partitions(self._layout.topics[stream]):
                if source not in self._queues:
                    await self._resume(source)
                    self._queues[source] = Queue(stream)
        ranked = sorted(self._queues.items(), key=lambda item: (streams.index(item[1].stream), item[0]))
        self._queues, self._discovered_at = dict(ranked), time.monotonic()

    async def _resume(self, source: TopicPartition) -> None:
        stored = self._offsets.get(source.topic, {}).get(source.partition)
        self._reader.positions[source] = await self._reader.start(source) if stored is None else stored

    async def _fetch(self, commands_only: bool) -> None:
        queues = {} if commands_only else self._queues
        for queue in queues.values():
            queue.skipped = queue.size > queue.refill_at
        # Transactions first, so a report or command written before one of them is seen in the same reply.
        low = [source for source, queue in reversed(queues.items()) if not queue.skipped]
        busy = any(queue.size for queue in queues.values())
        fetched = await self._reader.poll([*low, self._commands], 0 if busy else WAIT_S)
        await self._identify()
        self._waiting += fetched.pop(self._commands, [])
        for stream in {self._queues[source].stream for source in fetched}:
            self._decode(stream, {s: r for s, r in fetched.items() if self._queues[s].stream == stream})

    async def _identify(self) -> None:
        """Fetches go by name. Replacing a topic makes one fail, unless we were not asking for a while."""
        when, setbacks = self._identified
        if time.monotonic() - when > IDENTIFY_S or setbacks != self._reader.setbacks:
            self._identified = time.monotonic(), self._reader.setbacks
            found = (await self._reader.identities(self._ids)).topics
            if replaced := [name for name, known in self._ids.items() if found.get(name) != known]:
                raise OffsetGone(f"topic {replaced[0]} is not the one that was being read")

    def _decode(self, stream: str, fetched: dict[TopicPartition, list[Record]]) -> None:
        """One call for all of a topic's partitions, as a call costs more than a few records do."""
        if stream not in self._decoders:
            self._decoders[stream] = Decoder(self._spec, stream)
        records = [record for some in fetched.values() for record in some]
        batch, rows, rejects = self._decoders[stream].decode([record.value for record in records])
        sources, sizes = list(fetched), [len(some) for some in fetched.values()]
        partitions = np.repeat([float(source.partition) for source in sources], sizes)
        arrivals = Arrivals(batch, np.fromiter(records, object, len(records))[rows], partitions[rows])

        ends = np.cumsum(sizes)
        for row, reason, cause in rejects:
            source = sources[np.searchsorted(ends, row, "right")]
            self._queues[source].rejected.append(Rejected(source, records[row], reason, cause))
        start = 0
        for source, size, stop in zip(sources, sizes, np.searchsorted(rows, ends).tolist(), strict=True):
            queue = self._queues[source]
            queue.arrivals = Arrivals.joined([queue.arrivals, arrivals.take(slice(start, stop))])
            queue.refill_at, start = size // 2, stop

    def _cut(self) -> InputBatch:
        live = {s: q for s, q in self._queues.items() if len(q.arrivals.records) or self._reader.lag(s)}
        chosen, last = NOTHING, {}
        if live:
            times = [queue.arrivals.events.get(AT, np.empty(0)) for queue in live.values()]
            unread = [queue.skipped or self._reader.lag(source) > 0 for source, queue in live.items()]
            wide = len(self._spec.features) >= WIDE_FEATURES
            counts, order = merge(times, unread, WIDE_BATCH if wide else MAX_BATCH)
            heads = []
            for (source, queue), count in zip(live.items(), counts, strict=True):
                if count:
                    queued, last[source] = queue.arrivals, queue.arrivals.records[count - 1]
                    heads.append(queued.take(slice(count)))
                    queue.arrivals = (
                        queued.take(slice(count, None)) if count < len(queued.records) else NOTHING
                    )
            chosen = Arrivals.joined(heads).take(order) if len(heads) > 1 else Arrivals.joined(heads)

        rejected, reached = [], {}
        for source, queue in self._queues.items():
            waiting = queue.arrivals.records
            offset = waiting[0].offset if len(waiting) else self._reader.positions[source]
            while queue.rejected and queue.rejected[0].record.offset < offset:
                rejected.append(queue.rejected.popleft())
                last[source] = max(rejected[-1].record, last.get(source, rejected[-1].record), key=_offset)
            reached[source] = offset
        self._advance(reached | {self._commands: self._reader.positions[self._commands]})
        return InputBatch(self._offsets, chosen, rejected, last=last)

    def _advance(self, reached: dict[TopicPartition, int]) -> None:
        self._offsets = {topic: dict(offsets) for topic, offsets in self._offsets.items()}
        for source, offset in reached.items():
            self._offsets.setdefault(source.topic, {})[source.partition] = offset
