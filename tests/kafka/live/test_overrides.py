"""Each behaviour of Faust, aiokafka and Kafka that the worker relies on."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.producer import sender

from stream_app.batch.packed import run_of
from stream_app.errors import Halted, OffsetGone, StateDamaged
from stream_app.kafka.producer import append, open_producer
from stream_app.kafka.reader import EXPANDED_BYTES, Reader
from stream_app.kafka.transactions import CommitUncertain, Outbox, Transactions
from stream_app.protocol.layout import Layout
from stream_app.worker import changelog
from stream_app.worker.overrides.app import App
from stream_app.worker.overrides.store import ORIGIN, SYNCED
from tests.kafka.workers import create_topic, expire, produce, read_topic


@pytest.fixture
def partition(broker, topics):
    create_topic(broker, topics["log"])
    return TopicPartition(topics["log"], 0)


def outbox_of(partition, *changes):
    outbox = Outbox()
    outbox.add(partition, *run_of(changes))
    return outbox


async def values(cluster, partition, start=0, **options):
    async with Reader(cluster, **options) as reader:
        end = await reader.end(partition, committed=False)
        return [record.value async for records in reader.read(partition, start, end) for record in records]


def layout_with(cluster, changelog):
    return Layout(cluster, None, None, {}, {changelog.topic: {}})


def app_of(cluster, topics, folder, name="member"):
    app = App(topics.app, cluster, name, folder / name, standbys=1, session_timeout_s=6, on_group_error=print)
    return app, app.add_table("state", topics["log"], 1)


def test_many_records_go_out_in_order_in_batches_that_the_broker_accepts(broker, cluster, partition):
    changes = [(b"%d" % number, None if number % 9 == 0 else b"x" * (number % 700)) for number in range(9000)]
    outbox = outbox_of(partition, *changes, (None, b"y" * 900_000))

    async def commit():
        async with Transactions(cluster, partition.topic) as transactions:
            await transactions.commit(outbox)

    asyncio.run(commit())
    records = read_topic(broker, partition.topic, 9001)
    assert [(record.key, record.value) for record in records[:-1]] == changes
    assert outbox.ends[partition] == records[-1].offset + 1


def test_a_fetch_of_compressed_batches_is_expanded_a_part_at_a_time(cluster, partition):
    sent = [b"%6d" % number + b" " * 100_000 for number in range(600)]

    async def fetches():
        async with open_producer(cluster, compression_type="zstd", max_batch_size=900_000) as producer:
            await append(producer, *partition, [(None, value) for value in sent])
        async with Reader(cluster) as reader:
            return [[record.value for record in records] async for records in reader.read(partition, 0, 600)]

    parts = asyncio.run(fetches())
    assert [value for part in parts for value in part] == sent
    assert max(sum(map(len, part)) for part in parts) < EXPANDED_BYTES + 1_000_000


def test_the_wait_between_transactions_is_the_one_that_we_set():
    assert "BACKOFF_OVERRIDE" in sender.AddPartitionsToTxnHandler.handle_response.__code__.co_names
    assert sender.BACKOFF_OVERRIDE == 0.001


def test_a_refused_record_commits_nothing_and_a_new_owner_fences_the_old(cluster, partition):
    async def run():
        async with Transactions(cluster, partition.topic) as first:
            with pytest.raises(CommitUncertain, match="MessageSizeTooLarge"):
                await first.commit(outbox_of(partition, (b"k", b"lost"), (b"k", b"x" * 2_000_000)))
        async with Transactions(cluster, partition.topic) as old:
            await old.commit(outbox_of(partition, (b"k", b"before")))
            async with Transactions(cluster, partition.topic) as new:
                with pytest.raises(CommitUncertain, match="Fenced"):
                    await old.commit(outbox_of(partition, (b"k", b"zombie")))
                await new.commit(outbox_of(partition, (b"k", b"after")))
        return await values(cluster, partition)

    assert asyncio.run(run()) == [b"before", b"after"]


def test_the_reader_skips_aborted_records_from_any_starting_offset(broker, cluster, partition):
    async def run():
        async with (
            AIOKafkaProducer(bootstrap_servers=broker, transactional_id=f"{partition.topic}-a") as a,
            AIOKafkaProducer(bootstrap_servers=broker, transactional_id=f"{partition.topic}-b") as b,
        ):
            kept = {}
            for commits in (True, False), (False, True), (False, False), (True, True):
                await a.begin_transaction(), await b.begin_transaction()
                for producer, commit in zip((a, b, a, b), commits * 2, strict=True):
                    sent = await producer.send_and_wait(partition.topic, value := b"%d" % len(kept))
                    kept[sent.offset] = value if commit else None
                for producer, commit in zip((a, b), commits, strict=True):
                    await (producer.commit_transaction if commit else producer.abort_transaction)()
        for start in range(max(kept) + 1):
            expected = [value for offset, value in kept.items() if value and offset >= start]
            assert await values(cluster, partition, start) == expected

    asyncio.run(run())


def test_the_reader_refuses_to_jump_over_expired_records_unless_told_to(broker, cluster, partition):
    produce(broker, partition.topic, [b"a", b"b", b"c"])
    expire(broker, partition.topic, 2)
    with pytest.raises(OffsetGone, match="holds only offsets 2 to 3"):
        asyncio.run(values(cluster, partition))
    assert asyncio.run(values(cluster, partition, skip_expired=True)) == [b"c"]


def test_a_table_is_restored_from_a_changelog_that_ends_in_a_marker(cluster, topics, partition, tmp_path):
    async def run():
        async with Transactions(cluster, partition.topic) as transactions:
            await transactions.commit(outbox_of(partition, (b"a", b"1"), (b"b", b"2")))
            await transactions.commit(outbox_of(partition, (b"a", None), (b"b", b"3")))
        app, store = app_of(cluster, topics, tmp_path)
        with store.open(0, "id") as table:
            await changelog.restore(layout_with(cluster, partition), table, lambda: None)
            assert table.get([b"a", b"b"]) == [None, b"3"]
            assert app.tables["state"][b"b"] == b"3"
            with pytest.raises(TypeError, match="only through its changelog"):
                store[b"b"] = b"4"
        with store.open(0, "id") as table:
            assert table.synced()[0] == 5

    asyncio.run(run())


def test_a_copy_that_cannot_be_trusted_is_deleted_or_refused(
    cluster, topics, partition, tmp_path, monkeypatch
):
    async def run():
        _, store = app_of(cluster, topics, tmp_path)
        path = store.partition_path(0)
        damages = [
            lambda table: table.rocks.write([(SYNCED, b"\x02" + bytes(16))]),
            lambda table: table.rocks.write([(SYNCED, None)]),
            lambda table: table.rocks.write([(ORIGIN, b"another:0")]),
            lambda table: (table.close(), (path / "CURRENT").write_text("nonsense")),
            lambda _: monkeypatch.setattr(changelog, "DAY_MS", 0),
        ]
        for damage in damages:
            with store.open(0, "id") as table:
                table.apply([(b"a", b"1")], 0)
                damage(table)
            with pytest.raises(StateDamaged), store.open(0, "id") as table:
                await changelog.restore(layout_with(cluster, partition), table, lambda: None)
            assert not path.exists()
        with pytest.raises(Halted, match="Kafka has lost committed state"), store.open(0, "id") as table:
            table.apply([], 99)
            await changelog.restore(layout_with(cluster, partition), table, lambda: None)

    asyncio.run(run())


@asynccontextmanager
async def member(cluster, topics, folder, name):
    app, _ = app_of(cluster, topics, folder, name)
    app.add_table("other", topics["other"], 1)
    await app.start()
    try:
        yield app
    finally:
        await app.stop()


def test_the_assignor_keeps_tables_together_and_promotes_the_standby(
    broker, cluster, topics, partition, tmp_path
):
    create_topic(broker, topics["other"])
    produce(broker, partition.topic, [b"never fetched"])
    both = {partition, TopicPartition(topics["other"], 0)}

    async def until(condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.05)

    async def run():
        async with member(cluster, topics, tmp_path, "first") as first:
            await until(lambda: first.assignor.assigned_actives() == both)
            async with member(cluster, topics, tmp_path, "second") as second:
                await until(lambda: second.assignor.assigned_standbys() == both)
                assert not second.consumer._thread._consumer._fetcher._records
                await first.stop()
                await until(lambda: second.assignor.assigned_actives() == both)
        async with cluster.admin() as admin:
            assert not await admin.list_consumer_group_offsets(topics.app)

    asyncio.run(run())


def test_an_agent_pulls_one_batch_at_a_time_and_its_error_is_not_swallowed(cluster, topics, tmp_path):
    steps = []

    async def batches():
        try:
            for number in range(9):
                steps.append(f"fetch {number}")
                yield [number] * number
        finally:
            steps.append("close")

    async def agent(stream):
        async for batch in stream:
            await asyncio.sleep(0.01)
            steps.append(f"score {len(batch)}")
            if batch:
                raise ValueError("the agent failed")

    async def run():
        await app_of(cluster, topics, tmp_path)[0].run_agent(agent, batches())

    with pytest.raises(ValueError, match="the agent failed"):
        asyncio.run(run())
    assert steps == ["fetch 0", "score 0", "fetch 1", "score 1", "close"]
