"""A worker that would skip or miscount stops instead, and says what to do."""

import asyncio

import pytest

from stream_app.errors import CheckFailed, InputError
from stream_app.protocol.founding import create_layout
from tests import shop
from tests.hitherto.test_one_meaning import LATER, PAST, train
from tests.kafka.workers import create_topic, expire, produce, read_json


def test_other_history_or_another_shard_count_is_refused(cluster, topics, models):
    def join(model, shards):
        return asyncio.run(create_layout(cluster, topics, model.spec, shards))

    founded = join(models.first, 2)
    assert join(models.second, None).manifest == founded.manifest
    with pytest.raises(InputError, match=r"merchant_customers_6h has changed\. Backfill a new --app"):
        join(models.other, 2)
    with pytest.raises(InputError, match=r"in 2 shard\(s\), not 3"):
        join(models.first, 3)


def test_an_unknown_format_version_is_refused(broker, cluster, topics, models):
    create_topic(broker, topics["manifest"], cleanup_policy="compact")
    produce(broker, topics["manifest"], [b"\x09 from the future"], [b"key"])
    with pytest.raises(InputError, match="format version 9"):
        asyncio.run(create_layout(cluster, topics, models.first.spec, None))


def test_a_topic_made_beforehand_must_have_the_right_partitions(broker, cluster, topics, models):
    create_topic(broker, topics["journal"], 3)
    with pytest.raises(InputError, match=r"journal has 3 partition.* it needs 1"):
        asyncio.run(create_layout(cluster, topics, models.first.spec, None))


def test_expired_input_and_an_expired_journal_each_stop_the_worker(broker, topics, workers, models):
    worker = workers.start(models.first.path).wait_ready()
    twin = workers.start(models.first.path, state_dir=worker.state_dir)
    assert twin.wait() == 2
    assert "another worker is using" in twin.log
    assert worker.stop() == 0

    produce(broker, topics["transactions"], [shop.payment(number) for number in range(3)])
    expire(broker, topics["transactions"], 2)
    worker = workers.start(models.first.path)
    assert worker.wait() == 1
    assert worker.lines[-1].startswith("error: input expired before it was read")

    worker = workers.start(models.first.path, "--skip-expired", module="tests.kafka.faulty_worker")
    worker.tell(f"committed SIGKILL {topics['scores']}")  # before a checkpoint has covered the entry
    assert [score["id"] for score in read_json(broker, topics["scores"], 1)] == ["p2"]
    assert worker.wait() == -9
    expire(broker, topics["journal"], -1)
    worker = workers.start(models.first.path)
    assert worker.wait() == 1
    assert worker.lines[-1].startswith("error: journal entries 0 to 0 expired")


def test_a_worker_whose_broker_is_gone_exits(start_broker, workers, models):
    own = start_broker()
    worker = workers.start(models.first.path, "--broker", own.address, "--stall-timeout", 6).wait_ready()
    own.stop()
    assert worker.wait() == 1
    assert worker.lines[-1].startswith("error: ")


def test_a_spec_that_production_cannot_deliver_does_not_go_live(workers, hitherto, tmp_path):
    servable = train(tmp_path / "servable", LATER.replace(', "declines"]', "]")).model.path
    later = train(tmp_path / "later", LATER).model.path
    refused = workers.start(later)
    assert refused.wait() == 2 and "cannot go live" in refused.log
    PAST.write_csv("past.csv")
    with pytest.raises(InputError, match="cannot go live"):
        hitherto("backfill", "past.csv", "--model", later, *workers.options)
    workers.start(servable, "--models", later).wait_ready()
    for options in [], ["--shadow"]:
        with pytest.raises(CheckFailed, match="cannot go live"):
            hitherto("deploy", later, *options, *workers.options)
