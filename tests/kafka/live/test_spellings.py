"""The worker reads a record as `score` and `Stream` do."""

import json

import pytest

import hitherto as api
from tests import shop
from tests.kafka.workers import create_topic, produce, read_json
from tests.spellings import Spellings, assert_same_as_table


@pytest.mark.parametrize("seed", [6, 7])
def test_every_spelling_gives_the_same_bits_in_the_worker(seed, broker, topics, workers, tmp_path):
    table = Spellings(seed, rows=1500)
    model, messages = table.train(tmp_path), table.messages()
    create_topic(broker, topics["transactions"])
    produce(broker, topics["transactions"], messages)
    workers.start(model.path)

    scored = api.score(table.tables(tmp_path)[0], model)
    table.assert_read(scored)
    with api.Stream(model) as stream:
        assert_same_as_table(list(map(json.loads, stream.score_json(messages))), scored)
    assert_same_as_table(read_json(broker, topics["scores"], len(messages)), scored)


def test_a_report_that_says_genuine_is_not_counted_and_one_that_says_neither_is_a_reject(
    models, broker, topics, workers
):
    for stream in "transactions", "frauds":
        create_topic(broker, topics[stream])
    reported = {"reported_at": "2026-03-01T01:00Z"}
    produce(broker, topics["frauds"], [shop.payment(n, fraud=n, **reported) for n in (7, 0, 1)])
    produce(broker, topics["transactions"], [shop.payment(2, at="2026-03-01T02:00Z")])
    workers.start(models.first.path)

    (score,), (reject,) = (read_json(broker, topics[role], 1) for role in ("scores", "rejects"))
    assert score["features"]["merchant_frauds_3d"] == 1
    assert reject["source"] == {"topic": topics["frauds"], "partition": 0, "offset": 0}
    assert reject["reason"].startswith("fraud: expected a label")
