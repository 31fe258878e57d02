"""Topics as companies have them: other limits, huge batches, headers, and Kafka's own tools."""

import asyncio
import json
import re
import subprocess

import pytest

from stream_app.errors import InputError
from stream_app.kafka.local_broker import java
from stream_app.kafka.topics import Topic, checked_settings, ensure_topics
from stream_app.protocol.founding import create_layout
from tests import shop
from tests.kafka.live_app import verified
from tests.kafka.workers import create_topic, produce, read_json, read_topic, wait_for
from tests.web_client import call


def peak_mb(worker):
    with open(f"/proc/{worker.process.pid}/status") as status:
        return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) >> 10


def test_a_batch_that_expands_to_half_a_gigabyte_is_read_in_bounded_memory(broker, topics, workers, models):
    worker = workers.start(models.first.path).wait_ready()
    before = peak_mb(worker)
    padded = [shop.payment(number, padding=" " * 200_000) for number in range(2500)]
    limits = {"max_batch_size": 1 << 29, "max_request_size": 1 << 30, "linger_ms": 10_000}
    produce(broker, topics["transactions"], padded, compression_type="zstd", **limits)
    scores = read_json(broker, topics["scores"], 2500)
    assert [score["features"]["payments_1d"] for score in scores] == list(range(2500))
    assert peak_mb(worker) - before < 250


def test_a_backlog_fits_topics_that_take_small_batches(broker, topics, workers, models):
    for role in "transactions", "scores", "rejects", "journal":
        create_topic(broker, topics[role], max_message_bytes=500_000)
    for role in "intake-changelog", "history-changelog":
        create_topic(broker, topics[role], max_message_bytes=500_000, cleanup_policy="compact")
    payments = [shop.payment(number, customer=f"c{number}") for number in range(20_000)]
    produce(broker, topics["transactions"], [*payments, b"\x00" * 490_000])
    worker = workers.start(models.first.path)
    assert len(read_topic(broker, topics["scores"], 20_000)) == 20_000
    assert len(read_topic(broker, topics["rejects"], 1)) == 1
    assert worker.stop() == 0 and not worker.logged("recovering from Kafka")
    assert verified(broker, topics.app, models.first.path).passed


def test_a_topic_too_small_for_one_record_of_state_is_refused(broker, cluster, topics, models):
    create_topic(broker, topics["journal"], max_message_bytes=100_000)
    with pytest.raises(InputError, match=r"needs max\.message\.bytes of 300000"):
        asyncio.run(create_layout(cluster, topics, models.first.spec, None))


def test_a_setting_that_the_broker_refuses_is_left_out(cluster, topics):
    wanted = [
        Topic(name := topics["state"], compact=True, tuning={"segment.bytes": "1", "segment.ms": "77777"})
    ]
    asyncio.run(ensure_topics(cluster, wanted))
    settings = asyncio.run(checked_settings(cluster, wanted))[name]
    assert (settings["cleanup.policy"], settings["segment.ms"]) == ("compact", "77777")


@pytest.mark.parametrize("shards", [1, 2])
def test_outcomes_carry_their_inputs_headers(broker, topics, workers, models, shards):
    worker = workers.start(models.first.path, "--shards", shards).wait_ready()
    trace = [("traceparent", b"00-abc-def-01"), ("twice", b"1"), ("twice", None)]
    unfit = [("content-type", b"application/x-payment"), ("huge", b"x" * 20_000)]
    produce(broker, topics["transactions"], [shop.payment(0), b"{", shop.payment(0)], headers=unfit + trace)
    produce(broker, topics["transactions"], [shop.payment(1)])
    body = json.dumps(shop.payment(2)).encode()
    url = f"http://127.0.0.1:{worker.port}/score?deadline_ms=30000"
    assert call(url, body, Traceparent="00-123-456-01", Cookie="private").status == 200

    scores, rejects = read_topic(broker, topics["scores"], 3), read_topic(broker, topics["rejects"], 2)
    found = {json.loads(score.value)["id"]: list(score.headers) for score in scores}
    assert found == {"p0": trace, "p1": [], "p2": [("traceparent", b"00-123-456-01")]}
    assert [list(reject.headers) for reject in rejects] == [trace, trace]
    assert verified(broker, topics.app, models.first.path).passed


def test_kafkas_own_tool_shows_the_lag(broker, topics, workers, models):
    def offsets_and_lag():
        tool = java(
            "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", "--bootstrap-server", broker
        )
        table = subprocess.check_output([*tool, "--describe", "--group", topics.app], text=True, timeout=120)
        (row,) = (line.split() for line in table.splitlines() if topics["transactions"] in line)
        return row[3:6]

    worker = workers.start(models.first.path).wait_ready()
    produce(broker, topics["transactions"], list(map(shop.payment, range(7))))
    read_topic(broker, topics["scores"], 7)
    wait_for(lambda: offsets_and_lag() == ["7", "7", "0"], "the group's offsets")
    assert worker.stop() == 0
    produce(broker, topics["transactions"], list(map(shop.payment, range(7, 12))))
    assert offsets_and_lag() == ["7", "12", "5"]


def test_a_second_app_reads_every_input_of_the_first(broker, topics, workers, models, hitherto):
    workers.start(models.first.path, "--topic", f"accounts={topics['crm']}").wait_ready()
    produce(
        broker, topics["crm"], [{"customer": "ann", "since": shop.START.isoformat(), "tier": "suspended"}]
    )
    produce(broker, topics["frauds"], [shop.payment("-reported", reported_at=shop.START.isoformat())])
    produce(broker, topics["transactions"], [shop.payment(0, at="2026-03-01T01:00Z")])
    (first,) = read_json(broker, topics["scores"], 1)
    assert (first["features"]["tier"], first["features"]["merchant_frauds_3d"]) == ("suspended", 1)

    second = f"{topics.app}2"
    workers.start(models.first.path, "--app", second, "--topic", f"transactions={topics['transactions']}")
    assert read_json(broker, f"{second}.scores", 1) == [first]
    assert topics["crm"] in hitherto("status", "--broker", broker, "--app", second, "--json")
