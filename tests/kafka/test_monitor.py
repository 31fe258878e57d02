"""`monitor` on topics that hold what a worker would have published."""

import asyncio
import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from hitherto.cli import application
from hitherto.training.replay import read_events
from hitherto.training.send import publish
from stream_app.batch.columns import LABEL, OFFSET, PARTITION, TIME, length
from stream_app.errors import CheckFailed, InputError
from stream_app.kafka.producer import append, open_producer
from stream_app.kafka.topics import Topic, ensure_topics
from stream_app.messages import encode_scores
from stream_app.scoring.scorer import Scorer
from tests import shop
from tests.kafka.workers import produce


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return shop.fit_model(tmp_path_factory.mktemp("models") / "shop")


@pytest.fixture
def monitor(cluster, topics):
    def run(model, *options):
        arguments = ["monitor", "--model", str(model.path), "--broker", cluster.broker, "--app", topics.app]
        return CliRunner().invoke(application(), [*arguments, *options])

    return run


@pytest.fixture
def traffic(cluster, topics):
    async def write(frame, model, shadow):
        await publish(cluster, topics, model.spec, read_events(frame, model.spec, reports=True))
        scored = Scorer(model, shadow).score(shop.rows_of(frame, model.spec.text))
        offsets = np.arange(length(scored))
        messages = encode_scores(model.spec, model.id, scored | {PARTITION: 0 * offsets, OFFSET: offsets})
        await ensure_topics(cluster, [Topic(topics["scores"])])
        async with open_producer(cluster) as producer:
            await append(producer, topics["scores"], 0, [(None, message) for message in messages])
        return scored

    return lambda frame, model, shadow=None: asyncio.run(write(frame, model, shadow))


@pytest.mark.parametrize("ids", [True, False])
def test_unshifted_traffic_raises_no_alarm_and_only_matured_rows_are_judged(traffic, monitor, tmp_path, ids):
    model = shop.fit_model(tmp_path / "model", shop.SPEC if ids else shop.SPEC.replace('id = "id"\n', ""))
    scored = traffic(shop.payments(4000, 7), model)
    result = monitor(model, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["alarms"], report["notes"], report["rows"]) == (0, [], [], 4000)

    matured = scored[TIME] <= np.median(scored[TIME][-32:]) - 48 * shop.HOUR_US
    frauds, alerts = (
        scored[LABEL][matured] == 1,
        np.not_equal(scored["decision"].to_list(), "approve")[matured],
    )
    assert 3000 < report["live"]["rows"] == matured.sum() < 3400
    assert report["live"]["precision"] == frauds[alerts].mean()
    assert report["live"]["recall"] == alerts[frauds].mean()
    assert 400 < json.loads(monitor(model, "--json", "--last", "500").stdout)["live"]["rows"] <= 500
    assert "no retained score of this model is old enough" in monitor(model, "--mature-after", "30d").stdout


def test_a_report_that_says_genuine_is_no_fraud(traffic, monitor, model, cluster, topics):
    payments = shop.payments(4000, 7)
    traffic(payments, model)
    before = json.loads(monitor(model, "--json").stdout)["live"]
    genuine = payments.filter(pl.col("fraud") == 0).head(500).write_ndjson().encode().splitlines()
    produce(cluster.broker, topics["frauds"], genuine)
    assert json.loads(monitor(model, "--json").stdout)["live"] == before


def test_amounts_in_cents_are_flagged_by_name(traffic, monitor, model):
    traffic(shop.payments(4000, 7).with_columns(pl.col("amount") * 100), model)
    result = monitor(model)
    assert isinstance(result.exception, CheckFailed)
    assert "Alarm: amount has shifted" in result.stdout and "Alarm: precision is" in result.stdout
    assert "channel has shifted" not in result.stdout


def test_unseen_categories_and_frauds_that_the_model_misses_are_flagged(traffic, monitor, model):
    changes = {"channel": pl.lit("[red]app"), "fraud": (pl.col("amount") < 8).cast(int)}
    traffic(shop.payments(4000, 7).with_columns(**changes), model)
    output = monitor(model).stdout
    assert "channel has shifted: 100% of values are unseen" in output and "recall is 0.0%" in output


def test_the_shadow_is_compared_with_the_live_model(traffic, monitor, model, tmp_path):
    shadow = shop.fit_model(tmp_path / "shadow", thresholds=(0.05, 0.8))
    scored = traffic(shop.payments(4000, 7), model, shadow)
    differing = int(np.not_equal(scored["decision"].to_list(), scored["shadow_decision"].to_list()).sum())
    report = json.loads(monitor(model, "--json", "--min-agreement", "0.999").stdout)
    assert report["shadow"]["only_shadow_alerts"] == differing > 4
    assert report["shadow_quality"]["recall"] > report["live"]["recall"]
    assert ["shadow" in alarm for alarm in report["alarms"]] == [True]
    assert f"from model {model.id}, not from {shadow.id}" in str(monitor(shadow).exception)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # with no alerts, it has no test precision
def test_a_shadow_that_never_alerts_does_not_pass(traffic, monitor, model, tmp_path):
    scored = traffic(shop.payments(4000, 7), model, shop.fit_model(tmp_path / "shadow", thresholds=(1, 1)))
    alerts = 4000 - scored["decision"].to_list().count("approve")
    result = monitor(model, "--min-agreement", "0.5")
    assert isinstance(result.exception, CheckFailed)
    assert f"0 alerts added, {alerts} dropped, 0 kept" in result.stdout
    assert f"Alarm: the shadow model drops {alerts} of the live model's {alerts} alerts" in result.stdout


def test_an_input_that_has_only_just_gone_missing_is_flagged(traffic, monitor, model):
    channel = pl.when(pl.int_range(pl.len()) < 3800).then("channel")
    traffic(shop.payments(4000, 7).with_columns(channel=channel), model)
    assert "Alarm: channel is missing in 200 of the latest 200 rows" in monitor(model).stdout


def test_a_key_that_goes_missing_is_named_with_its_feature(traffic, monitor, tmp_path):
    model = shop.fit_model(tmp_path / "model", shop.SPEC.replace('customer = "id"', 'customer = "id?"'))
    traffic(shop.payments(400, 7).with_columns(customer=pl.lit(None, pl.String)), model)
    assert "Alarm: payments_1d (from customer) is missing in 200 of" in monitor(model).stdout


def test_an_app_without_scores_is_an_error_not_a_pass(monitor, model):
    error = monitor(model).exception
    assert isinstance(error, InputError) and "no scores" in str(error)
