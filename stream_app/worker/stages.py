"""The Faust agents. With one shard, `score_alone` does the whole job in one transaction for each batch.

With more, it is split in three, joined by topics:

    run_intake -> journal -> run_shard (each sees every entry) -> parts -> run_scorer (in turns) -> scores
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from faust import StreamT

from stream_app.batch.columns import Columns
from stream_app.engine import pack
from stream_app.kafka.reader import Reader
from stream_app.kafka.transactions import CommitUncertain, Outbox, Transactions
from stream_app.protocol import journal
from stream_app.protocol.integrity import entries_written, require_position, require_state
from stream_app.protocol.layout import HISTORY, INTAKE, JOURNAL, PROGRESS
from stream_app.protocol.records import PROGRESS_KEY, Entry, ShardPart, dump
from stream_app.worker import changelog
from stream_app.worker.context import Context
from stream_app.worker.inputs import InputBatch
from stream_app.worker.intake import Intake
from stream_app.worker.joiner import PartJoiner
from stream_app.worker.overrides.store import TablePartition
from stream_app.worker.publisher import Publisher
from stream_app.worker.shard import Shard


class Pulse(NamedTuple):
    """How a stage tells the worker that it is alive: while it recovers, and after each batch."""

    recovering: Callable[[], None]
    running: Callable[[], None]


async def score_alone(context: Context, _: int, pulse: Pulse) -> None:
    layout = context.layout
    async with (
        _fence(context, "intake") as transactions,
        _restored(context, HISTORY, 0, pulse) as history_table,  # first, so that it cannot be the newer
        _intake(context, pulse) as intake,
    ):
        shard = Shard(context, history_table)
        require_position(layout, intake.position, shard.entries)
        await _replay_journal(context, shard, intake.position.entries, pulse)

        async def agent(stream: StreamT[InputBatch]) -> None:
            async for batch in stream:
                publisher = Publisher(context)
                outbox = publisher.outbox
                entry, events = await intake.admit(batch, publisher)
                if entry:
                    prior = shard.advance(entry, events)  # read prior state
                    if entry.keys:
                        publisher.score(await context.scorer(entry.serving), entry, events, prior)
                shard.checkpoint_if_due(outbox)
                await transactions.commit(outbox)  # publish
                changelog.update(intake.table, outbox)  # and only then update
                changelog.update(history_table, outbox)
                shard.journal_offset = outbox.ends.get(layout.partition(JOURNAL), shard.journal_offset)
                publisher.report(context.observer)
                pulse.running()

        await context.app.run_agent(agent, intake.batches())


async def run_intake(context: Context, _: int, pulse: Pulse) -> None:
    async with _fence(context, "intake") as transactions, _intake(context, pulse) as intake:

        async def agent(stream: StreamT[InputBatch]) -> None:
            async for batch in stream:
                publisher = Publisher(context)
                await intake.admit(batch, publisher)
                await transactions.commit(publisher.outbox)
                changelog.update(intake.table, publisher.outbox)
                publisher.report(context.observer)
                pulse.running()

        await context.app.run_agent(agent, intake.batches())


async def run_shard(context: Context, number: int, pulse: Pulse) -> None:
    """After a restart it sends the parts since its checkpoint again, and scorers skip those they have."""
    layout = context.layout
    async with (
        _fence(context, f"shard-{number}") as transactions,
        _restored(context, HISTORY, number, pulse) as table,
    ):
        shard = Shard(context, table)

        async def agent(stream: StreamT[list[tuple[Entry, int]]]) -> None:
            async for entries in stream:
                outbox = Outbox()
                for entry, offset in entries:
                    if entry.number >= shard.entries:
                        prior = shard.replay(entry)
                        if entry.turn is not None:
                            scorer = entry.turn % layout.shards
                            part = ShardPart(entry.turn, pack(prior), entry if scorer == number else None)
                            journal.append(outbox, layout.parts(scorer, number), part)
                    shard.journal_offset = offset
                shard.checkpoint_if_due(outbox)
                await transactions.commit(outbox)
                changelog.update(table, outbox)
                pulse.running()

        source = journal.tail(layout.cluster, layout.partition(JOURNAL), shard.journal_offset)
        await context.app.run_agent(agent, source)


async def run_scorer(context: Context, number: int, pulse: Pulse) -> None:
    layout = context.layout
    async with _fence(context, f"scorer-{number}") as transactions:
        joiner = await PartJoiner.resume(layout, number)

        async def agent(stream: StreamT[list[tuple[Entry, Columns]]]) -> None:
            async for joined in stream:
                publisher = Publisher(context)
                for entry, prior in joined:
                    scorer = await context.scorer(entry.serving)
                    publisher.score(scorer, entry, journal.events_of(entry, scorer.model.spec), prior)
                if joined:
                    publisher.outbox.add(
                        layout.partition(PROGRESS, number), [PROGRESS_KEY], [dump(joiner.progress)]
                    )
                await transactions.commit(publisher.outbox)
                publisher.report(context.observer)
                pulse.running()

        await context.app.run_agent(agent, joiner.joined())


async def stand_by(role: str, context: Context, number: int, pulse: Pulse) -> None:
    with context.table(role, number) as table:
        await changelog.follow(context.layout, table, pulse.running)


@asynccontextmanager
async def _fence(context: Context, stage: str) -> AsyncIterator[Transactions]:
    layout = context.layout
    async with Reader(layout.cluster) as reader:
        await require_state(layout, reader)
    async with Transactions(layout.cluster, f"{layout.topics.app}.{stage}", layout.message_limits) as started:
        yield started


@asynccontextmanager
async def _restored(context: Context, role: str, number: int, pulse: Pulse) -> AsyncIterator[TablePartition]:
    with context.table(role, number) as table:
        await changelog.restore(context.layout, table, pulse.recovering)
        yield table


@asynccontextmanager
async def _intake(context: Context, pulse: Pulse) -> AsyncIterator[Intake]:
    async with Reader(context.layout.cluster) as reader:
        written = await entries_written(context.layout, reader)
    async with _restored(context, INTAKE, 0, pulse) as table:
        intake = Intake(context, table)
        require_position(context.layout, intake.position, written)
        try:
            yield intake
        finally:
            context.offsets = {}


async def _replay_journal(context: Context, shard: Shard, entries: int, pulse: Pulse) -> None:
    """Bring the cache from the last checkpoint up to intake's position. Those scores are already out."""
    layout = context.layout
    if shard.entries < entries:
        async with Reader(layout.cluster, skip_expired=True) as reader:
            async for entry, offset in journal.entries(
                reader, layout.partition(JOURNAL), shard.journal_offset
            ):
                if entry.number >= shard.entries:
                    shard.replay(entry)
                shard.journal_offset = offset
                pulse.recovering()
    if shard.entries > entries:
        raise CommitUncertain("another worker took over during recovery")
    if shard.entries < entries:
        raise shard.gap(entries)
