"""`verify` must be able to fail. Each test reads a doctored copy of one app's real output."""

import json
from itertools import count

import polars as pl
import pytest

from stream_app.errors import CheckFailed, InputError
from tests import shop
from tests.kafka.live_app import journal_entries, layout_of, verified
from tests.kafka.workers import Workers, create_topic, expire, produce, read_topic

COPIES = count()
PAYMENTS = [shop.payment(number, at=f"2026-03-01T00:{number:02}:00Z", amount=number) for number in range(30)]


@pytest.fixture(scope="module")
def app(broker, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    with Workers(broker, f"verify-{abs(hash(folder))}", folder) as workers:
        workers.start(models.first.path).wait_ready()
        produce(broker, f"{workers.app}.frauds", [PAYMENTS[3]])
        produce(broker, f"{workers.app}.transactions", [*PAYMENTS, b"poison"], keys=[b"key"] * 31)
        read_topic(broker, f"{workers.app}.rejects", 1)
    return workers


@pytest.fixture
def verify_copy(app, broker, models, hitherto):
    def run(doctor, role="scores"):
        records = [(record.key, record.value) for record in read_topic(broker, f"{app.app}.{role}")]
        doctor(records)
        create_topic(broker, copy := f"{app.app}.copy-{next(COPIES)}")
        produce(broker, copy, [value for _, value in records], [key for key, _ in records])
        return hitherto("verify", *app.options, "--models", models.folder, "--topic", f"{role}={copy}")

    return run


def rewrite(old, new):
    def doctor(records):
        key, value = records[7]
        assert old in value
        records[7] = key, value.replace(old, new)

    return doctor


def nudge_the_score(records):
    score = json.loads(records[7][1])["score"]
    digits = records[7][1].split(b'"score":')[1].split(b",")[0]
    rewrite(digits, repr(score * (1 + 2**-52)).encode())(records)


def test_a_faithful_copy_passes(verify_copy):
    assert verify_copy(lambda _: None).startswith(
        "30 scores are identical and 1 rejects accounted for; 0 missing"
    )


@pytest.mark.parametrize(
    ("doctor", "role", "counts"),
    [
        (nudge_the_score, "scores", (0, 0, 1, 0)),
        (rewrite(b'"payments_1d":7', b'"payments_1d":8'), "scores", (0, 0, 1, 0)),
        (lambda records: records.__setitem__(7, (b"other", records[7][1])), "scores", (0, 0, 1, 0)),
        (lambda records: records.pop(0), "scores", (1, 0, 0, 0)),
        (lambda records: records.pop(), "scores", (1, 0, 0, 0)),
        (lambda records: records.append(records[7]), "scores", (0, 1, 0, 0)),
        (rewrite(b'"offset":7', b'"offset":700'), "scores", (1, 0, 0, 1)),
        (rewrite(b'"offset":7', b'"offset":30'), "scores", (1, 0, 0, 1)),
        (lambda records: records.append((None, b"noise")), "scores", (0, 0, 0, 1)),
        (lambda records: records.pop(), "rejects", (1, 0, 0, 0)),
        (lambda records: records.append(records[0]), "rejects", (0, 1, 0, 0)),
    ],
)
def test_any_change_fails(verify_copy, doctor, role, counts):
    with pytest.raises(
        CheckFailed, match="{} missing, {} repeated, {} differing, {} unexpected".format(*counts)
    ):
        verify_copy(doctor, role)


def test_it_needs_the_model_that_served(app, models, hitherto):
    with pytest.raises(InputError, match=models.first.id):
        hitherto("verify", *app.options, "--model", models.second.path)


def test_it_writes_the_live_features_as_a_training_set(app, models, hitherto):
    hitherto("verify", *app.options, "--model", models.first.path, "-o", "live.parquet")
    live = pl.read_parquet("live.parquet")
    assert live.columns == [*models.first.spec.kinds, "fraud"]
    assert live["payments_1d"].to_list() == list(range(30))
    assert live["fraud"].to_list() == [1 if number == 3 else None for number in range(30)]


@pytest.mark.parametrize("shards", [1, 2])
def test_it_starts_from_a_checkpoint_once_the_journal_has_expired(shards, broker, topics, workers, models):
    workers.start(models.first.path, "--shards", shards).wait_ready()
    lines = shop.payments(6000, seed=4).drop("fraud").write_ndjson().encode().splitlines()
    for start in range(0, 6000, 1000):
        produce(broker, topics["transactions"], lines[start : start + 1000])
        read_topic(broker, topics["scores"], start + 1000)
    entries = journal_entries(layout_of(broker, topics.app))
    expire(broker, topics["journal"], entries[len(entries) // 3][1])
    expire(broker, topics["transactions"], 500)

    report = verified(broker, topics.app, models.first.path)
    assert report.passed, report
    assert report.first_entry > len(entries) // 3
    assert 1000 <= report.scores < 6000
    produce(broker, topics["scores"], [read_topic(broker, topics["scores"])[-1].value])
    assert verified(broker, topics.app, models.first.path).repeated == 1
