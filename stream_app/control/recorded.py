"""The journal, run through a fresh engine."""

from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import NamedTuple

from aiokafka import TopicPartition

from stream_app.batch.columns import Columns, length
from stream_app.batch.packed import pairs_in
from stream_app.engine import History, join, pack
from stream_app.errors import CheckFailed
from stream_app.kafka.reader import Reader
from stream_app.protocol import journal
from stream_app.protocol.layout import HISTORY, JOURNAL, Layout
from stream_app.protocol.records import CHECKPOINT_KEY, Checkpoint, Entry, load
from stream_app.spec import Spec
from stream_app.storage.rocks import RocksStore


class Replica(NamedTuple):
    history: History
    store: RocksStore
    entries: int  # how many its state already reflects


async def replayed(layout: Layout, spec: Spec, entries: int) -> AsyncIterator[tuple[Entry, Columns, Columns]]:
    """Each of the first `entries` entries that can be recomputed, with its events and their prior features.

    A whole journal goes through one unsharded engine that starts empty. Once its start has expired, each
    shard starts from the oldest checkpoint that can be rebuilt from its changelog.
    """
    partition = layout.partition(JOURNAL)
    with ExitStack() as stack:
        replicas: list[Replica] = []
        expected = None
        async with Reader(layout.cluster) as reader:
            async for entry, _ in journal.entries(reader, partition, await reader.start(partition)):
                if entry.number >= entries:
                    return
                if expected not in (None, entry.number):
                    raise CheckFailed(f"the journal has entry {entry.number} where {expected} should be")
                expected = entry.number + 1
                replicas = replicas or await _replicas(layout, spec, entry.number, stack)
                events = journal.events_of(entry, spec)
                priors = [
                    _advance(replica, events) for replica in replicas if replica.entries <= entry.number
                ]
                if len(priors) == len(replicas):
                    yield (
                        entry,
                        events,
                        join(list(map(pack, priors))) if len(priors) > 1 and entry.keys else priors[0],
                    )


def _advance(replica: Replica, events: Columns) -> Columns:
    if replica.history.full:
        replica.store.write(pairs_in(replica.history.changes()))
    return replica.history.advance(events) if length(events) else {}


async def _replicas(layout: Layout, spec: Spec, first_entry: int, stack: ExitStack) -> list[Replica]:
    if first_entry == 0:
        store = stack.enter_context(RocksStore.temporary())
        return [Replica(History(spec, store), store, 0)]
    replicas = []
    for changelog in layout.partitions(HISTORY):
        store = stack.enter_context(RocksStore.temporary())
        async with Reader(layout.cluster) as reader:
            entries = await _rebuild(reader, changelog, store, first_entry)
        replicas.append(Replica(History(spec, store, changelog.partition, layout.shards), store, entries))
    return replicas


async def _rebuild(reader: Reader, changelog: TopicPartition, store: RocksStore, first_entry: int) -> int:
    """Fill the store as of a checkpoint at or after `first_entry`, and return how many entries that reflects.

    All checkpoints share a key, so compaction leaves only the last one that it reached. It may have gone on
    into the records that follow that one, but the state at every later checkpoint is whole.
    """
    checkpoints: list[tuple[int, int]] = []
    end = await reader.end(changelog)
    async for records in reader.read(changelog, await reader.start(changelog), end):
        for stop, record in enumerate(records, 1):
            if record.key == CHECKPOINT_KEY:
                checkpoints.append((record.offset, load(record.value, Checkpoint).entries))
                if enough := len(checkpoints) > 1 and checkpoints[-1][1] >= first_entry:
                    del records[stop:]
                    break
        else:
            enough = False
        store.write((record.key or b"", record.value) for record in records)
        if enough:
            break
    if not checkpoints or checkpoints[-1][1] < first_entry:
        raise CheckFailed(f"shard {changelog.partition} has no checkpoint inside the journal that is left")
    oldest = checkpoints[0][0]
    if not await reader.records(changelog, range(oldest, oldest + 1)):
        raise CheckFailed("Kafka compacted a changelog while it was being read: run verify again")
    return checkpoints[-1][1]
