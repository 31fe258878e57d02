"""Backfill and deploy, as an operator runs them."""

import asyncio
import json
from itertools import groupby

import polars as pl
import pytest

from hitherto.training.replay import read_events
from stream_app.batch.columns import length, take
from stream_app.control.status import status_of
from stream_app.errors import CheckFailed, InputError
from tests import shop
from tests.kafka.live_app import assert_same_as_file, layout_of
from tests.kafka.workers import produce, read_json, wait_for

HANDOVER = "2026-03-06T00:00:00Z"
FILES = "payments.parquet", "--reference", "accounts=accounts.parquet"


@pytest.fixture
def expected(models, hitherto):
    """What `score` gives from the handover on. No fraud report or account changes after it."""
    handover = pl.lit(HANDOVER).str.to_datetime(time_zone="UTC")
    payments = shop.payments(3000, seed=5)
    payments.with_columns(pl.col("fraud") * (pl.col("at") < handover.dt.offset_by("-2d"))).write_parquet(
        FILES[0]
    )
    shop.accounts().filter(pl.col("since") < handover).write_parquet("accounts.parquet")
    hitherto("score", *FILES, "--model", models.first.path, "-o", "scored.parquet")
    return pl.read_parquet("scored.parquet").filter(pl.col("at") >= handover)


def lines_of(frame, spec):
    return frame.select(*spec.fields).write_ndjson().encode().splitlines()


def test_two_workers_from_backfill_to_a_clean_verify(expected, broker, topics, workers, models, hitherto):
    first, second, options = models.first, models.second, ("--models", models.folder, "--shards", 2)
    load = "backfill", *FILES, "--model", first.path, "--until", HANDOVER, *workers.options
    assert hitherto(*load).startswith("Queued")
    pair = [workers.start(first.path, *options) for _ in range(2)]
    for worker in pair:
        assert "no history" not in worker.wait_ready().log
    lines, sent = lines_of(expected, first.spec), 0

    def traffic():
        """Each command below races with the payments sent just before it."""
        nonlocal sent
        produce(broker, topics["transactions"], lines[sent : sent + 100])
        read_json(broker, topics["scores"], sent + 100)
        produce(broker, topics["transactions"], lines[sent + 100 : sent + 200])
        sent += 200

    traffic()
    assert f"with shadow {second.id}" in hitherto("deploy", second.path, "--shadow", *workers.options)
    traffic()
    assert f"serves model {second.id} with no shadow" in hitherto("deploy", second.path, *workers.options)
    with pytest.raises(InputError, match="merchant_customers_6h has changed"):
        hitherto("deploy", models.other.path, *workers.options)
    traffic()
    assert f"serves model {first.id}" in hitherto("deploy", "--rollback", *workers.options)
    with pytest.raises(CheckFailed, match="no earlier model"):
        hitherto("deploy", "--rollback", *workers.options)
    traffic()
    status = json.loads(hitherto("status", "--json", *workers.options))
    assert (status["model"], len(status["workers"])) == (first.id, 2)
    assert all(shard["standbys"] and shard["state_records"] for shard in status["shards"])
    next(worker for worker in pair if status["intake"]["owner"].endswith(f"-{worker.process.pid}")).kill()
    traffic()

    scores = sorted(read_json(broker, topics["scores"], sent), key=lambda score: score["source"]["offset"])
    eras = [era for era, _ in groupby((score["model"], "shadow_score" in score) for score in scores)]
    assert eras == [(first.id, False), (first.id, True), (second.id, False), (first.id, False)]
    by_first = [score["model"] == first.id for score in scores]
    assert_same_as_file([s for s in scores if s["model"] == first.id], expected.head(sent).filter(by_first))
    report = json.loads(hitherto("verify", "--models", models.folder, "--json", *workers.options))
    assert (report["scores"], report["models"]) == (sent, [first.id, second.id])
    assert "by an earlier run" in hitherto(*load)
    assert "shard 1" in hitherto("status", *workers.options)


def test_an_interrupted_backfill_holds_live_input_until_it_is_run_again(
    expected, broker, topics, workers, models, hitherto, monkeypatch
):
    model = models.first
    worker = workers.start(model.path).wait_ready()
    load = "backfill", *FILES, "--model", model.path, "--until", HANDOVER, *workers.options

    def interrupted(*arguments, **options):
        batch = next(read_events(*arguments, **options))
        yield take(batch, slice(length(batch) // 4))
        raise InputError("interrupted")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="interrupted"):
        patch.setattr("hitherto.training.replay.read_events", interrupted)
        hitherto(*load)
    wait_for(
        lambda: asyncio.run(status_of(layout_of(broker, topics.app))).backfilled_events, "the first part"
    )
    overlap = lines_of(pl.read_parquet(FILES[0]).head(5), model.spec)
    produce(broker, topics["transactions"], overlap + lines_of(expected, model.spec))
    with pytest.raises(CheckFailed, match="waiting for a backfill"):
        hitherto("status", *workers.options)
    assert not read_json(broker, topics["scores"])

    assert "by an earlier run" in hitherto(*load)
    assert_same_as_file(read_json(broker, topics["scores"], expected.height), expected)
    assert [reject["cause"] for reject in read_json(broker, topics["rejects"], 5)] == ["backfilled"] * 5
    with pytest.raises(InputError, match="already scored"):
        hitherto("backfill", *FILES, "--model", model.path, *workers.options)

    # A restart with a new --model deploys it. One with the model that it replaced does not undo that.
    for started_with in models.second, model:
        assert worker.stop() == 0
        worker = workers.start(started_with.path, "--models", models.folder).wait_ready()
        assert json.loads(hitherto("status", "--json", *workers.options))["model"] == models.second.id


def test_a_new_app_with_other_history_and_shards_takes_over_beside_the_old(
    expected, broker, topics, workers, models, hitherto
):
    """The documented way to add a feature or change the shard count."""
    hitherto("backfill", *FILES, "--model", models.first.path, "--until", HANDOVER, *workers.options)
    workers.start(models.first.path).wait_ready()
    lines = lines_of(expected, models.first.spec)
    produce(broker, topics["transactions"], lines[:500])

    shared_inputs = [
        word for stream in models.first.spec.streams for word in ("--topic", f"{stream}={topics[stream]}")
    ]
    beside = "--broker", broker, "--app", f"{topics.app}-2", *shared_inputs
    hitherto("backfill", *FILES, "--model", models.other.path, "--until", HANDOVER, *beside)
    workers.start(models.other.path, *beside, "--shards", 3)
    produce(broker, topics["transactions"], lines[500:])

    assert_same_as_file(read_json(broker, topics["scores"], expected.height), expected)
    hitherto("score", *FILES, "--model", models.other.path, "-o", "other.parquet")
    scores = read_json(broker, f"{topics.app}-2.scores", expected.height)
    scores.sort(key=lambda score: score["source"]["offset"])
    assert_same_as_file(scores, pl.read_parquet("other.parquet").tail(expected.height))
