from tests import cases
from tests.kafka.workers import Workers, create_topic, produce, read_json


def test_the_hard_cases_live(broker, topics, tmp_path):
    create_topic(broker, topics["transactions"])
    with Workers(broker, topics.app, tmp_path) as workers:
        workers.start(cases.fit_model(tmp_path / "model")).wait_ready()
        tombstone = None
        produce(
            broker, topics["transactions"], [tombstone, *cases.LINES], keys=[b"key"] * (len(cases.LINES) + 1)
        )
        scores = read_json(broker, topics["scores"], len(cases.EXPECTED))
        rejects = read_json(broker, topics["rejects"], len(cases.REJECTED) + 1)
    cases.check([score | score["features"] for score in scores])
    assert len({reject["source"]["offset"] for reject in rejects}) == len(rejects) == len(cases.REJECTED) + 1
    assert all(reject["reason"] for reject in rejects)
