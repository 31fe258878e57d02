"""What `send` publishes is scored as its file is, ties, fraud reports and reference rows included."""

import json

import pytest
from typer.testing import CliRunner

from hitherto.cli import application
from stream_app.scoring.scorer import Scorer
from tests import shop
from tests.kafka.workers import Workers, create_topic, read_json, read_topic
from tests.object_store import object_store

ROWS = 3000


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return shop.fit_model(tmp_path_factory.mktemp("models") / "shop")


@pytest.fixture
def frame():
    return shop.payments(ROWS, 5).sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture
def send(broker, topics, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.write_csv("payments.csv")
    shop.accounts().write_csv("accounts.csv")
    (tmp_path / "shop.toml").write_text(shop.SPEC)
    command = ["send", "payments.csv", "--spec", "shop.toml", "--reference", "accounts=accounts.csv"]
    command += ["--broker", broker, "--app", topics.app]
    return lambda *options: CliRunner().invoke(application(), [*command, *options], catch_exceptions=False)


@pytest.mark.parametrize("worker_first", [True, False])
def test_a_worker_scores_a_sent_file_as_replay_does(
    broker, topics, model, frame, send, tmp_path, worker_first
):
    create_topic(broker, topics["transactions"], partitions=4)
    with Workers(broker, topics.app, tmp_path) as workers:
        if worker_first:
            workers.start(model.path).wait_ready()
            send("--rate", "4000")
        else:
            send()
            workers.start(model.path)
        live = read_json(broker, topics["scores"], ROWS)
    expected = Scorer(model).score(shop.rows_of(frame))
    assert [score["id"] for score in live] == expected["id"].to_list()
    assert [score["score"] for score in live] == expected["score"].tolist()
    assert [score["features"]["tier"] for score in live] == expected["tier"].to_list()
    for name in "payments_1d", "merchant_frauds_3d":
        assert [score["features"][name] for score in live] == expected[name].tolist()
    assert not any(score["late"] for score in live)


def test_labels_stay_behind_and_bad_rows_are_kept(broker, topics, send, tmp_path):
    with (tmp_path / "payments.csv").open("a") as file:
        file.write("bad,2026-03-02,c1,m1,web,abc,0\n")
    assert f"Sent 3,000 records to {topics['transactions']}" in send("--no-reports").stdout
    records = read_topic(broker, topics["transactions"], ROWS)
    assert set(json.loads(records[0].value)) == {"id", "at", "customer", "merchant", "channel", "amount"}
    assert all(record.key.decode() == json.loads(record.value)["id"] for record in records)
    assert read_topic(broker, topics["frauds"]) == []
    assert "amount" in (tmp_path / f"{topics.app}.rejects.jsonl").read_text()


def test_send_and_backfill_read_from_an_object_store(broker, topics, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.toml").write_text(shop.SPEC)
    with object_store(tmp_path / "store") as store:
        store.put("payments/all.parquet", frame)
        accounts = store.put("accounts.parquet", shop.accounts())
        words = ["s3://data/payments", "--spec", "shop.toml", "--reference", f"accounts={accounts}"]
        sent, loaded = (
            CliRunner().invoke(application(), [name, *words, "--broker", broker, "--app", app])
            for name, app in (("send", topics.app), ("backfill", f"{topics.app}-loaded"))
        )
    assert f"Sent 3,000 records to {topics['transactions']}" in sent.stdout
    assert f"Queued {ROWS + frame['fraud'].sum() + len(shop.accounts()):,} events" in loaded.stdout
