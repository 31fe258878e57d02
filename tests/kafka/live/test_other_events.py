"""Streams and follow-ups on Kafka, against the same events in files."""

import json

import msgspec
import polars as pl
import pytest

from tests import company
from tests.kafka.live_app import layout_of, verified, with_reader
from tests.kafka.workers import create_topic, produce, read_json, wait_for
from tests.web_client import call

STREAMS = company.traffic(1500)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return company.fit_model(tmp_path_factory.mktemp("models") / "company")


def payloads(records):
    return [msgspec.json.encode(event) for _, event in records]


def scores_in_order(broker, topics, count=1500):
    return sorted(read_json(broker, topics["scores"], count), key=lambda score: score["source"]["offset"])


def files(streams):
    for name, frame in streams.items():
        frame.write_parquet(f"{name}.parquet")
    return "transactions.parquet", *(f"--stream={name}={name}.parquet" for name in company.others(streams))


@pytest.mark.parametrize("shards", [1, 4])
def test_one_topic_with_every_kind_of_event_scores_as_files_do(
    shards, model, broker, topics, workers, hitherto
):
    create_topic(broker, topic := topics["transactions"])
    records, options = (
        payloads(company.records(STREAMS)),
        [f"--topic={n}={topic}" for n in company.others(STREAMS)],
    )
    stranger = {"kind": "chargeback", "id": "nobody", "reported_at": "2026-03-02T00:00Z"}
    produce(
        broker, topic, [*records[:2000], {"kind": "refund", "id": "p1"}, b"{", {"kind": "login"}, stranger]
    )
    worker = workers.start(model.path, "--shards", shards, *options)
    read_json(broker, topics["scores"], 500)
    worker.kill()
    produce(broker, topic, records[2000:])
    worker = workers.start(model.path).wait_ready()  # with no state of its own, and no --topic

    company.assert_scored_as_files(scores_in_order(broker, topics), STREAMS, model)
    rejects = read_json(broker, topics["rejects"], 3)
    expected = [("not_json", None), ("missing_field", "logins"), ("unknown_id", "frauds")]
    assert [(reject["cause"], reject["source"].get("stream")) for reject in rejects] == expected
    assert json.loads(rejects[2]["payload"])["id"] == "nobody"
    status = json.loads(hitherto("status", *workers.options, "--json"))
    assert (
        status["passed_over"]["transactions"] == len(records) - 1500 + 3 and not status["waiting_followups"]
    )
    refund = call(f"http://127.0.0.1:{worker.port}/score", json.dumps({"kind": "refund"}).encode())
    assert (refund.status, refund.json["cause"]) == (422, "passed_over")
    report = verified(broker, topics.app, model.path)
    assert report.passed and (report.scores, report.rejects) == (1500, 3), report

    hitherto("verify", *workers.options, "--model", model.path, "-o", "served.parquet")
    served, offline = pl.read_parquet("served.parquet"), company.replayed(STREAMS)
    assert (
        served["fraud"].head(600).equals(offline["fraud"].head(600))
        and 0 < served["fraud"].sum() == offline["fraud"].sum()
    )
    watched = json.loads(
        hitherto("monitor", *workers.options, "--model", model.path, "--json", "--max-psi", 99)
    )["live"]
    assert watched["frauds"] == offline["fraud"].head(watched["rows"]).sum()


def test_follow_ups_find_backfilled_transactions_and_send_keeps_the_features(
    model, broker, topics, workers, hitherto
):
    cut = STREAMS["transactions"]["at"][700]
    past, rest = (
        {n: f.filter((pl.col(company.TIMES[n]) < cut) == old) for n, f in STREAMS.items()}
        for old in (True, False)
    )
    hitherto("backfill", *files(past), "--model", model.path, *workers.options)
    workers.start(model.path, "--shards", 2).wait_ready()
    hitherto("send", *files(rest), "--spec", model.path / "spec.toml", *workers.options)
    live = scores_in_order(broker, topics, rest["transactions"].height)
    expected = company.replayed(STREAMS).tail(len(live))
    for name in model.spec.features:
        assert [score["features"][name] for score in live] == expected[name].to_list(), name
    assert read_json(broker, topics["rejects"]) == [] and verified(broker, topics.app, model.path).passed


def test_declines_that_have_only_a_delay_are_seen_live_as_in_files(broker, topics, workers, tmp_path):
    """Their records have no time, so in a backlog all of them overtake their payments."""
    model = company.fit_model(
        tmp_path / "model",
        company.SPEC.replace('time = "answered_at"', 'delay = "2s"').replace('wait = "2s"', ""),
    )
    for name, frame in STREAMS.items():
        create_topic(broker, topics[name])
        produce(
            broker, topics[name], frame.drop("answered_at", strict=False).write_ndjson().encode().splitlines()
        )
    produce(broker, topics["auth"], [{"kind": "answer", "id": "not yet", "result": "declined"}])
    workers.start(model.path).wait_ready()
    live = scores_in_order(broker, topics)
    company.assert_scored_as_files(live, STREAMS, model)
    assert sum(score["features"]["declines"] > 0 for score in live) > 40
    layout = layout_of(broker, topics.app)
    wait_for(
        lambda: with_reader(layout, layout.position).offsets[topics["frauds"]][0] == STREAMS["frauds"].height,
        "the rest",
    )
    report = verified(broker, topics.app, model.path)
    assert report.passed and report.waiting == 1, report
