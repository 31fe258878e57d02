"""Keeping a table partition's local copy in step with its changelog."""

import time
from collections.abc import Callable
from operator import attrgetter

from stream_app.kafka.cluster import Cluster
from stream_app.packed import pairs_in
from stream_app.worker.errors import Halted, StateDamaged
from stream_app.worker.layout import TOMBSTONE_LIFE_MS
from stream_app.worker.overrides.store import TablePartition
from stream_app.worker.reader import Reader, describe
from stream_app.worker.transactions import Outbox

_key_and_value = attrgetter("key", "value")


async def restore(cluster: Cluster, table: TablePartition, beat: Callable[[], None]) -> None:
    """Catch up with everything committed. Fence the previous writer first."""
    async with Reader(cluster) as reader:
        start = await _resume_offset(reader, table)
        end = await reader.end(table.changelog, committed=False)
        async for records in reader.read(table.changelog, start, end):
            table.apply(map(_key_and_value, records), records[-1].offset + 1)
            beat()


async def follow(cluster: Cluster, table: TablePartition, beat: Callable[[], None]) -> None:
    """Be a standby: apply what the partition's owner commits, until cancelled."""
    async with Reader(cluster) as reader:
        reader.positions[table.changelog] = await _resume_offset(reader, table)
        while True:
            for records in (await reader.poll([table.changelog], gather=True)).values():
                table.apply(map(_key_and_value, records), records[-1].offset + 1)
            beat()


def update(table: TablePartition, committed: Outbox) -> None:
    """Apply the table's share of a transaction that has just committed."""
    if runs := committed.records.get(table.changelog):
        table.apply(pairs_in(runs), committed.ends[table.changelog])


async def _resume_offset(reader: Reader, table: TablePartition) -> int:
    start = await reader.start(table.changelog)
    if (synced := table.synced()) is None:
        return start
    offset, when = synced
    if offset > await reader.end(table.changelog, committed=False):
        raise Halted(
            f"{describe(table.changelog)} ends before the copy in {table.rocks.path}, so Kafka has lost "
            "committed state. Backfill a new --app"
        )
    if offset < start or time.time() - when > TOMBSTONE_LIFE_MS / 1000 / 2:
        raise StateDamaged("it is so old that it may have missed deletions")
    return offset
