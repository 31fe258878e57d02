"""Publish recorded events so that a worker meets them in replay order.

Kafka orders records only within a partition, so each stream goes to partition 0 of its topic.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from itertools import repeat

import numpy as np

from stream_app.batch.columns import AT, STREAM, TRANSACTION, Columns, length, pieces, take
from stream_app.kafka.client import patience
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.producer import BATCH_BYTES, Producer, append, open_producer
from stream_app.kafka.topics import Topic, Topics, ensure_topics, retention_ms
from stream_app.messages import encode_events
from stream_app.spec import Spec

MAX_SLICE_ROWS = 32_768


async def publish(
    cluster: Cluster,
    topics: Topics,
    spec: Spec,
    batches: Iterable[Columns],
    rate: float | None = None,
    advance: Callable[[int], object] | None = None,
) -> dict[str, int]:
    """Send `read_events` batches, at most `rate` events a second. Returns how many each stream had."""
    await ensure_topics(
        cluster, [Topic(name, retention_ms=retention_ms(spec)) for name in topics.readers(spec)]
    )
    counts = dict.fromkeys(spec.named(), 0)
    async with open_producer(cluster, max_batch_size=BATCH_BYTES) as producer:
        async for events in paced((part for batch in batches for part in slices(spec, batch)), rate):
            for stream in counts:
                if not (rows := events[STREAM] == spec.stream[stream].number).any():
                    continue
                async with patience(f"sending to {topics[stream]}, after {counts[stream]:,} records"):
                    chosen = events if rows.all() else take(events, rows)
                    await _send(producer, topics[stream], spec, stream, chosen)
                counts[stream] += length(chosen)
            if advance:
                advance(length(events))
    return counts


def slices(spec: Spec, batch: Columns) -> Iterator[Columns]:
    """Cut a batch wherever an event of another stream may not overtake the transactions before it.

    Overtaking saves a round trip for each event. It changes no feature while the event's time is still
    in those transactions' future, and near enough not to make them late.
    """
    at, other = batch[AT], batch[STREAM] != TRANSACTION
    runs = np.flatnonzero(other[1:] & ~other[:-1]) + 1
    cuts = [0]
    for run, newest in zip(runs, np.maximum.reduceat(np.where(other, at, -np.inf), runs), strict=True):
        if spec.events.received or newest - at[cuts[-1]] > spec.events.lateness.us / 2:
            cuts.append(int(run))
    for start, stop in zip(cuts, [*cuts[1:], len(at)], strict=True):
        yield from pieces(take(batch, slice(start, stop)), MAX_SLICE_ROWS)


async def paced(batches: Iterable[Columns], rate: float | None) -> AsyncIterator[Columns]:
    """Release event n at n / rate seconds after the first."""
    started, released = None, 0
    for batch in batches:
        if rate is None:
            yield batch
            continue
        started, first = started or time.monotonic(), released
        while released < first + length(batch):
            await asyncio.sleep(started + released / rate - time.monotonic())
            due = min(first + length(batch), max(released, int((time.monotonic() - started) * rate)) + 1)
            yield take(batch, slice(released - first, due - first))
            released = due


async def _send(producer: Producer, topic: str, spec: Spec, stream: str, events: Columns) -> None:
    id_field = spec.stream[stream].id
    keys = map(str.encode, events[id_field].to_list()) if id_field else repeat(None)
    await append(producer, topic, 0, zip(keys, encode_events(spec, stream, events), strict=False))
