"""Loading history into an app through its journal, without scoring it.

A job's events are numbered, and intake counts how many it has taken. So a job may be sent any number of
times, whole or in part, and each event is counted once.
"""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from stream_app.batch.columns import AT, Columns, encode, length, take
from stream_app.control.requests import answered, new_request
from stream_app.errors import InputError
from stream_app.kafka.client import patience
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.producer import open_producer
from stream_app.kafka.reader import Reader
from stream_app.kafka.topics import MIN_MESSAGE_BYTES, Topic, Topics, ensure_topics
from stream_app.protocol.group import members
from stream_app.protocol.journal import backfilled_columns
from stream_app.protocol.layout import (
    COMMANDS,
    definitions_of,
    digest_of,
    find_layout,
    require_open_to_backfill,
    require_same_history,
)
from stream_app.protocol.records import Backfill, Loaded, dump
from stream_app.spec import Spec, require_servable

CHUNK_BYTES = MIN_MESSAGE_BYTES - 1000
IN_FLIGHT = 16
ANSWER_S = 60


class Result(NamedTuple):
    events: int
    already: int  # how many of them an earlier run had loaded
    applied: bool  # False if they wait for a worker to start


async def load_history(
    cluster: Cluster, topics: Topics, spec: Spec, job: str, batches: Iterable[Columns], until: float | None
) -> Result:
    """Load the events before `until`. The same `job` must always stand for the same events."""
    require_servable(spec)
    loaded = await _progress(cluster, topics, spec, job)
    if loaded.done:
        return Result(loaded.rows, loaded.rows, True)
    await ensure_topics(cluster, [Topic(topics[COMMANDS])])
    request, definitions = new_request(), digest_of(definitions_of(spec))

    row = loaded.rows
    async with open_producer(cluster) as producer:
        deliveries: deque[asyncio.Future[Any]] = deque()

        async def send(events: bytes, last: bool) -> None:
            chunk = Backfill(request, job, definitions, until, row, events, last)
            async with patience("sending the backfill"):
                deliveries.append(await producer.send(topics[COMMANDS], dump(chunk), partition=0))
                while len(deliveries) > (0 if last else IN_FLIGHT):
                    await deliveries.popleft()

        for size, events in _chunks(_history(spec, batches, until, skip=loaded.rows)):
            await send(events, last=False)
            row += size
        await send(encode({}), last=True)

    layout = await find_layout(cluster, topics)
    applied = layout and await members(layout) and await answered(layout, request, ANSWER_S)
    return Result(row, loaded.rows, bool(applied))


def job_id(digests: Iterable[bytes], spec: Spec, until: float | None) -> str:
    """Files with the same content are the same job, wherever they are. `digests` has each one's."""
    job = sha256(f"{digest_of(definitions_of(spec))} {until}".encode())
    job.update(b"".join(digests))
    return job.hexdigest()[:16]


async def _progress(cluster: Cluster, topics: Topics, spec: Spec, job: str) -> Loaded:
    if (layout := await find_layout(cluster, topics)) is None:
        return Loaded()
    require_same_history(layout.manifest, spec, topics.app)
    async with Reader(cluster) as reader:
        if (position := await layout.position(reader)) is None:
            return Loaded()
    require_open_to_backfill(position, job)
    return position.backfills.get(job, Loaded())


def _history(spec: Spec, batches: Iterable[Columns], until: float | None, skip: int) -> Iterator[Columns]:
    wanted = backfilled_columns(spec)
    for batch in batches:
        batch = {name: column for name, column in batch.items() if name in wanted}
        if until is not None:
            batch = take(batch, batch[AT] < until)
        if length(batch) > skip:
            yield take(batch, slice(skip, None))
        skip = max(0, skip - length(batch))


def _chunks(batches: Iterable[Columns]) -> Iterator[tuple[int, bytes]]:
    """Row counts and encoded rows, each at most CHUNK_BYTES."""
    rows = 1024
    for batch in batches:
        start = 0
        while start < length(batch):
            size = min(rows, length(batch) - start)
            encoded = encode(take(batch, slice(start, start + size)))
            rows = int(np.clip(size * 0.9 * CHUNK_BYTES / len(encoded), 1, 1 << 16))
            if len(encoded) <= CHUNK_BYTES:
                yield size, encoded
                start += size
            elif size == 1:
                raise InputError(f"an event's keys and values take more than {CHUNK_BYTES:,} bytes")
