"""The worker against `hitherto score` on the same file."""

import json

import numpy as np
import polars as pl
import pytest

from stream_app.model import Model
from tests import shop
from tests.kafka.live_app import assert_same_as_file, journal_entries, layout_of, verified
from tests.kafka.workers import create_topic, produce, read_json, read_topic


def test_paysim_through_kafka_and_kill_9(
    shared, broker, topics, workers, hitherto, console_producer, console_consumer
):
    file = shared / "data" / "paysim" / "steps_1_119_sample.csv"
    hitherto("train", file, "--spec", "paysim", "-o", "model")
    hitherto("score", file, "--model", "model", "-o", "scored.parquet")
    model, expected = Model.load(workers.folder / "model"), pl.read_parquet("scored.parquet")
    lines = expected.select(*model.spec.fields).write_ndjson().splitlines()
    half = len(lines) // 2

    worker = workers.start(model.path, module="tests.kafka.faulty_worker").wait_ready()
    console_producer(topics["transactions"], lines[:half])
    read_topic(broker, topics["scores"], half)
    worker.tell(f"sent SIGKILL {topics['scores']}")
    produce(broker, topics["transactions"], [line.encode() for line in lines[half:]])
    assert worker.wait() == -9
    workers.start(model.path, state_dir=worker.state_dir)

    messages = list(map(json.loads, console_consumer(topics["scores"], len(lines))))
    assert_same_as_file(messages, expected)
    assert len(read_topic(broker, topics["scores"])) == len(lines)


@pytest.fixture(scope="module")
def payments():
    """Enough that each of six partitions takes more than one fetch."""
    frame = shop.payments(12_000, seed=3).drop("fraud")
    times = shop.START_US + np.arange(frame.height) * 60_000_000
    return frame.with_columns(at=pl.Series(times).cast(pl.Datetime("us", "UTC")), note=pl.lit("x" * 800))


@pytest.mark.parametrize("shards", [1, 2, 8])
def test_any_shard_count_gives_the_same_bits(shards, payments, models, broker, topics, workers, hitherto):
    payments.write_parquet("payments.parquet")
    shop.accounts().sort("since").write_parquet("accounts.parquet")
    files = "payments.parquet", "--reference", "accounts=accounts.parquet"
    hitherto("score", *files, "--model", models.first.path, "-o", "scored.parquet")

    create_topic(broker, topics["transactions"], 6)
    create_topic(broker, topics["accounts"])
    partitions = np.random.default_rng(shards).choice(6, payments.height, p=[0.4, 0.3, 0.2, 0.05, 0.05, 0])
    for stream, frame, where in (
        ("transactions", payments, partitions.tolist()),
        ("accounts", pl.read_parquet("accounts.parquet"), None),
    ):
        lines = frame.write_ndjson().encode().splitlines()
        produce(broker, topics[stream], lines, partitions=where, max_batch_size=200_000, linger_ms=20)
    workers.start(models.first.path, "--shards", shards)

    by_id = {message["id"]: message for message in read_json(broker, topics["scores"], payments.height)}
    assert_same_as_file([by_id[id] for id in payments["id"]], pl.read_parquet("scored.parquet"))
    assert len(journal_entries(layout_of(broker, topics.app))) > 1
    assert verified(broker, topics.app, models.first.path).passed
