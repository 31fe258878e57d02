"""Keeping a table partition's local copy in step with its changelog."""

import time
from collections.abc import Callable
from operator import attrgetter

from stream_app.batch.packed import pairs_in
from stream_app.errors import Halted, StateDamaged
from stream_app.kafka.reader import Reader, describe
from stream_app.kafka.transactions import Outbox
from stream_app.protocol.layout import REBUILD, Layout
from stream_app.worker.overrides.store import TablePartition

DAY_MS = 86_400_000  # for how long Kafka keeps a deletion by default

_key_and_value = attrgetter("key", "value")


async def restore(layout: Layout, table: TablePartition, beat: Callable[[], None]) -> None:
    """Catch up with everything committed. Fence the previous writer first."""
    async with Reader(layout.cluster) as reader:
        start = await _resume_offset(layout, reader, table)
        end = await reader.end(table.changelog, committed=False)
        async for records in reader.read(table.changelog, start, end):
            table.apply(map(_key_and_value, records), records[-1].offset + 1)
            beat()


async def follow(layout: Layout, table: TablePartition, beat: Callable[[], None]) -> None:
    """Be a standby: apply what the partition's owner commits, until cancelled."""
    async with Reader(layout.cluster) as reader:
        reader.positions[table.changelog] = await _resume_offset(layout, reader, table)
        while True:
            for records in (await reader.poll([table.changelog], gather=True)).values():
                table.apply(map(_key_and_value, records), records[-1].offset + 1)
            beat()


def update(table: TablePartition, committed: Outbox) -> None:
    """Apply the table's share of a transaction that has just committed."""
    if runs := committed.records.get(table.changelog):
        table.apply(pairs_in(run[:2] for run in runs), committed.ends[table.changelog])


async def _resume_offset(layout: Layout, reader: Reader, table: TablePartition) -> int:
    """An empty copy starts at 0, so that reading fails if the changelog has lost its head."""
    if (synced := table.synced()) is None:
        return 0
    offset, when = synced
    if offset > await reader.end(table.changelog, committed=False):
        raise Halted(
            f"{describe(table.changelog)} ends before the copy in {table.rocks.path}, so Kafka has lost "
            f"committed state. {REBUILD}"
        )
    kept_ms = int(layout.settings[table.changelog.topic].get("delete.retention.ms", DAY_MS))
    if time.time() - when > kept_ms / 1000 / 2:
        raise StateDamaged("it is so old that it may have missed deletions")
    return offset
