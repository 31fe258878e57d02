"""POST /score against real workers."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_app.kafka.topics import Topic, ensure_topics
from stream_app.observe.observer import Observer
from stream_app.scoring.scorer import Scorer
from stream_app.web.first_scores import FirstScores
from stream_app.web.listener import Listener
from stream_app.web.server import serve
from tests import shop
from tests.kafka.workers import Workers, create_topic, expire, produce, read_json
from tests.web_client import call, metrics


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return shop.fit_model(tmp_path_factory.mktemp("models") / "shop")


def test_checkouts_on_any_worker_share_one_order_and_retries_get_the_first_result(
    broker, topics, model, tmp_path
):
    create_topic(broker, topics["transactions"], partitions=3)
    with Workers(broker, topics.app, tmp_path) as workers:
        pair = [workers.start(model.path) for _ in range(2)]
        urls = [f"http://127.0.0.1:{worker.wait_ready().port}" for worker in pair]

        def checkout(worker, body):
            return call(f"{urls[worker % 2]}/score?deadline_ms=30000", body)

        produce(broker, topics["transactions"], [shop.payment("from-kafka")], keys=[b"another key"])
        [from_kafka] = read_json(broker, topics["scores"], 1)
        replies = [checkout(number, shop.payment(number)) for number in range(4)]
        assert [reply.json["features"]["payments_1d"] for reply in replies] == [1, 2, 3, 4]

        respelled = shop.payment(0, amount=20, at="2026-03-01T01:00:00+01:00", attempt=2)
        retry = checkout(1, json.dumps(respelled, sort_keys=True, indent=1).encode())
        assert (retry.status, retry.body, retry.headers["Hitherto-Outcome"]) == (
            200,
            replies[0].body,
            "repeated",
        )
        assert checkout(0, shop.payment("from-kafka")).json == from_kafka
        # The model reads neither the merchant nor the time.
        for name, value in (
            ("amount", 5000),
            ("merchant", "bar"),
            ("channel", None),
            ("at", "2026-03-01T00:00:01Z"),
        ):
            other = checkout(0, shop.payment(0, **{name: value}))
            assert (other.status, other.json["error"]) == (409, "conflict")
            assert other.json["message"].endswith(f": {name}")

        with ThreadPoolExecutor(6) as pool:
            racing = list(pool.map(checkout, range(6), [shop.payment("raced")] * 6))
        assert {reply.json["features"]["payments_1d"] for reply in racing} == {5}
        assert sorted(reply.headers["Hitherto-Outcome"] for reply in racing) == ["repeated"] * 5 + ["scored"]

        invalid = checkout(0, shop.payment(9, amount="abc"))
        assert invalid.status == 422 and "amount" in invalid.json["reason"]
        assert checkout(1, b"not JSON").json["cause"] == "not_json"
        declined = checkout(1, shop.payment(9, amount=2e6)).json
        assert (declined["decision"], declined["reasons"]["rules"]) == ("decline", ["very_large"])

        published = read_json(broker, topics["scores"], 7)
        assert len(published) == 7 and all(reply.json in published for reply in replies)
        figures = [metrics(url) for url in urls]
        assert sum(found[("hitherto_latency_seconds_count",)] for found in figures) == 7
        assert sum(found.get(("hitherto_rejects_total", "duplicate"), 0) for found in figures) == 11

        expire(broker, topics["transactions"], 1, from_kafka["source"]["partition"])
        unknown = checkout(0, shop.payment("from-kafka"))
        assert (unknown.status, unknown.json["error"]) == (409, "duplicate")


def test_a_missed_deadline_and_overload_are_quick_and_distinct(cluster, topics, model, monkeypatch):
    """No worker consumes here, so no outcome ever comes."""
    monkeypatch.setattr("stream_app.web.checkout.MAX_WAITING", 2)

    def timed(url):
        started = time.monotonic()
        reply = call(url, shop.payment(1))
        return reply.status, reply.json["error"], time.monotonic() - started

    async def run():
        await ensure_topics(cluster, [Topic(topics[role]) for role in ("transactions", "scores", "rejects")])
        async with serve(Listener(port=0), Observer("shop", Scorer(model)), cluster, topics) as port:
            url = f"http://127.0.0.1:{port}/score?deadline_ms="
            crowd = await asyncio.gather(*(asyncio.to_thread(timed, f"{url}1500") for _ in range(3)))
            return *sorted(crowd), await asyncio.to_thread(timed, f"{url}50")

    refused, *waited, afterwards = asyncio.run(run())
    assert refused[:2] == (429, "overloaded") and refused[2] < 1.4
    assert all(reply[:2] == (504, "deadline") and 1.4 < reply[2] < 3 for reply in waited)
    assert afterwards[:2] == (504, "deadline") and afterwards[2] < 1.4


def test_the_search_for_a_first_score_reaches_far_back_but_has_an_end(cluster, topics, monkeypatch):
    monkeypatch.setattr("stream_app.web.first_scores.MAX_RECORDS", 4000)
    monkeypatch.setattr("stream_app.web.first_scores.GRACE_S", 0)
    create_topic(cluster.broker, topics["scores"])
    produce(cluster.broker, topics["scores"], [b'{"id":"%d","score":0}' % number for number in range(5000)])

    async def find(*ids):
        return await asyncio.gather(*map(FirstScores(cluster, topics["scores"]).find, ids))

    assert asyncio.run(find("1000", "999", "100")) == [b'{"id":"1000","score":0}', None, None]
