"""`status`, /ready, /metrics and the console's data tell the same story, on real workers."""

import asyncio
import json
import math
import signal
from contextlib import contextmanager

import msgspec
import pytest
from aiokafka import AIOKafkaProducer

from hitherto.training.replay import read_events
from stream_app.batch.columns import take
from stream_app.control.status import status_of
from stream_app.errors import CheckFailed, InputError
from stream_app.kafka.producer import append, open_producer
from stream_app.kafka.reader import Reader
from stream_app.observe.flow import FlowMeter
from stream_app.observe.health import Facts, problems_of
from stream_app.observe.recent import Sampler
from stream_app.protocol.founding import create_layout
from stream_app.protocol.layout import INTAKE
from stream_app.protocol.records import POSITION_KEY, Position, Serving, dump
from tests import shop
from tests.kafka.live_app import layout_of, with_reader
from tests.kafka.workers import Workers, create_topic, produce, read_json, wait_for
from tests.web_client import call, metrics


def payments(first, count, **changes):
    return [shop.payment(number, customer=f"c{number}", **changes) for number in range(first, first + count)]


def shown(worker, codes, ready):
    """Wait until a worker has exactly these problems everywhere. Gives their words and its lag."""
    url, seen = f"http://127.0.0.1:{worker.port}", []

    def agreed():
        reply, page, figures = call(f"{url}/ready"), call(f"{url}/console.json").json, metrics(url)
        seen[:] = [
            ({problem["code"] for problem in reply.json.get("problems", [])}, reply.status == 200),
            ({problem["code"] for problem in page["problems"]}, page["ready"]),
            (
                {key[1] for key, value in figures.items() if key[0] == "hitherto_problem" and value},
                figures[("hitherto_ready",)] == 1,
            ),
        ]
        words = "; ".join(problem["message"] for problem in page["problems"])
        return seen == [(codes, ready)] * 3 and (words, figures["hitherto_lag_records", "intake"])

    return wait_for(agreed, lambda: f"{codes}, not {seen}", 60)


def status(workers):
    return asyncio.run(status_of(layout_of(workers.address, workers.app)))


@contextmanager
def upstream(broker, topic):
    """A transactional producer: `write(records, partition, then)` leaves it open, commits or aborts."""

    async def start():
        producer = AIOKafkaProducer(bootstrap_servers=broker, transactional_id=f"{topic}-upstream")
        await producer.start()
        return producer

    async def write(records, partition, begin=True, then=None):
        if begin:
            await producer.begin_transaction()
        await append(producer, topic, partition, [(None, json.dumps(each).encode()) for each in records])
        if then:
            await getattr(producer, f"{then}_transaction")()

    with asyncio.Runner() as runner:
        producer = runner.run(start())
        try:
            yield lambda *arguments, **options: runner.run(write(*arguments, **options))
        finally:
            runner.run(producer.stop())


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@pytest.fixture
def impatient(monkeypatch):
    """For `status` in this process, where the test has already made sure that nothing will move."""
    monkeypatch.setattr("stream_app.observe.health.STUCK_S", 1)


def test_a_cut_link_makes_the_lag_unknown_until_it_is_back(start_broker, topics, models, tmp_path):
    broker = start_broker()
    with Workers(broker.address, topics.app, tmp_path) as workers:
        worker = workers.start(models.first.path).wait_ready()
        assert shown(worker, set(), ready=True) == ("", 0)
        with frozen(broker.process):
            words, lag = shown(worker, {"kafka_unreachable"}, ready=False)
            assert broker.address in words and math.isnan(lag)
            assert call(f"http://127.0.0.1:{worker.port}/health").status == 200
        assert shown(worker, set(), ready=True) == ("", 0)
        assert worker.stop() == 0


def test_input_behind_an_unfinished_backfill_is_counted_although_it_was_never_read(
    broker, topics, workers, models, hitherto, monkeypatch
):
    def interrupted(*arguments, **options):
        yield take(next(read_events(*arguments, **options)), slice(10))
        raise InputError("interrupted")

    shop.payments(100).write_parquet("history.parquet")
    shop.accounts().write_parquet("accounts.parquet")
    load = "backfill", "history.parquet", "--reference", "accounts=accounts.parquet"
    monkeypatch.setattr("hitherto.training.replay.read_events", interrupted)
    with pytest.raises(InputError, match="interrupted"):
        hitherto(*load, "--model", models.first.path, *workers.options)
    for role in "transactions", "accounts":
        create_topic(broker, topics[role])
    produce(broker, topics["transactions"], payments(0, 14_000))
    produce(
        broker, topics["accounts"], [{"customer": "ann", "since": shop.START.isoformat(), "tier": "gold"}]
    )

    worker = workers.start(models.first.path).wait_ready()
    assert shown(worker, {"backfill_unfinished"}, ready=False)[1] == 14_001
    found = status(workers)
    assert found.codes == ["backfill_unfinished"]
    assert found.lag == {topics["transactions"]: 14_000, topics["frauds"]: 0, topics["accounts"]: 1}


def test_open_transactions_and_bad_traffic_are_named_and_pass(
    broker, topics, workers, models, hitherto, impatient
):
    topic = topics["transactions"]
    create_topic(broker, topic, partitions=2)
    worker = workers.start(models.first.path).wait_ready()
    with upstream(broker, topic) as write:
        write(payments(0, 3), 0)
        produce(broker, topic, payments(3, 4))
        # The other partition is still scored, so a load balancer must not take the workers away.
        words, lag = shown(worker, {"open_transaction"}, ready=True)
        assert f"7 record(s) on {topic} partition 0" in words and lag == 7
        with pytest.raises(CheckFailed, match="open transaction has held 7 record"):
            hitherto("status", *workers.options)
        write(payments(7, 1), 1, begin=False)
        assert shown(worker, {"open_transaction"}, ready=False)[1] == 8
        write([], 0, begin=False, then="abort")
    assert len(read_json(broker, topics["scores"], 4)) == 4
    assert shown(worker, set(), ready=True)[1] == 0

    produce(broker, topic, [b"{"] * 5 + payments(10, 200, amount="abc"))
    assert "most often as bad_value" in shown(worker, {"mostly_rejected"}, ready=True)[0]
    with pytest.raises(CheckFailed, match=f"200 of the latest 200 records on {topic} were rejected"):
        hitherto("status", *workers.options)
    with pytest.raises(CheckFailed, match="1 limit"):
        hitherto("monitor", "--model", models.first.path, *workers.options)

    produce(broker, topic, payments(1000, 200, channel=None))
    assert "channel is missing in 200" in shown(worker, {"input_missing"}, ready=True)[0]
    assert status(workers).codes == []

    on_time = [shop.payment(2000 + n, customer=f"c{n}", merchant=f"m{n}") for n in range(300)]
    produce(broker, topic, on_time + payments(3000, 200, at="2026-02-27T12:00:00Z"))
    wait_for(lambda: status(workers).codes == ["mostly_late"], "the late scores", 30)


def test_a_hung_worker_is_reported_by_status_and_by_the_other_worker(
    broker, topics, workers, models, hitherto, impatient
):
    pair = [workers.start(models.first.path, "--shards", 2, "--session-timeout", 30) for _ in range(2)]

    def shared_out():
        found = status(workers)
        return len({shard.owner for shard in found.shards}) == 2 and not found.codes and found

    for worker in pair:
        worker.wait_ready()
    intake = wait_for(shared_out, "a shard on each worker").intake.owner
    first, other = sorted(pair, key=lambda worker: not intake.endswith(f"-{worker.process.pid}"))
    for worker in pair:
        shown(worker, set(), ready=True)

    with frozen(other.process):
        produce(broker, topics["transactions"], payments(0, 5))
        assert "wait for scorer-0" in shown(first, {"stalled"}, ready=False)[0]
        found = status(workers)
        assert (found.codes, found.unscored_entries > 0, len(found.workers)) == (["stalled"], True, 2)
    read_json(broker, topics["scores"], 5)
    shown(other, set(), ready=True)

    with frozen(first.process):
        produce(broker, topics["transactions"], payments(5, 5))
        with pytest.raises(CheckFailed, match=r"5 record\(s\) wait, and intake has taken none"):
            hitherto("status", *workers.options)


@pytest.fixture
def layout(cluster, topics, models):
    """An app that no worker runs."""
    return asyncio.run(create_layout(cluster, topics, models.first.spec, None))


def test_markers_and_aborted_records_are_no_lag(broker, topics, layout):
    with upstream(broker, topics["transactions"]) as write:
        write(payments(0, 3), 0, then="commit")
        write(payments(3, 50), 0, then="abort")
        write(payments(53, 1), 0, then="commit")
    wait_for(lambda: asyncio.run(status_of(layout)).lag[topics["transactions"]] == 4, "a lag of 4", 20)


def test_a_backlog_that_drains_is_no_problem_and_one_that_stands_is(broker, topics, layout, monkeypatch):
    monkeypatch.setattr("stream_app.observe.health.STUCK_S", 1e-9)
    produce(broker, topics["transactions"], payments(0, 30))

    async def codes_at(*offsets):
        async with Reader(layout.cluster) as reader, open_producer(layout.cluster) as producer:
            meter = FlowMeter(layout, reader)
            for offset in offsets:
                position = Position(Serving(""), offsets={topics["transactions"]: {0: offset}})
                await append(producer, topics[INTAKE], 0, [(POSITION_KEY, dump(position))])
                yield [problem.code for problem in problems_of(Facts(await meter.look()))]

    async def run():
        return [codes async for codes in codes_at(0, 10, 20, 20, 30, 30)]

    assert asyncio.run(run()) == [[], [], [], ["stalled"], [], []]


def test_a_field_that_only_history_reads_is_missed(broker, topics, layout, models, monkeypatch):
    model = models.first
    profile = msgspec.structs.replace(model.profile, fields={"channel": 0.8})
    monkeypatch.setattr(model, "profile", profile)
    produce(broker, topics["transactions"], payments(0, 200) + payments(200, 200, channel=None))

    def alarms(reached):
        offsets = {topics["transactions"]: {0: reached}}
        recent = with_reader(layout, lambda r: Sampler(r, topics).look(offsets, model))
        return [problem.message for problem in problems_of(Facts(recent=recent))]

    assert alarms(300) == []
    assert alarms(400) == ["channel is missing in 200 of the latest 200 rows, against 20% in training"]
