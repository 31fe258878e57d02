"""Small inputs that broke similar systems, sent through one worker."""

import json
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from stream_app.kafka.topics import Topics
from stream_app.model import Thresholds, save_model
from tests import shop
from tests.kafka.faulty_model import CURSED_AMOUNT, refuse_the_cursed
from tests.kafka.live_app import verified
from tests.kafka.workers import Workers, produce, read_topic, wait_for
from tests.rejects import original_payload

HISTORY = {
    "count_30d": 'agg = "count"\nwindow = "30d"',
    "sum_1d": 'agg = "sum"\nof = "amount"\nwindow = "1d"',
    "sum_before": 'agg = "sum"\nof = "amount"\nties = "exclude"',
    "mean_1d": 'agg = "mean"\nof = "amount"\nwindow = "1d"',
    "std_1d": 'agg = "std"\nof = "amount"\nwindow = "1d"',
}
SPEC = shop.SPEC + '\n[derived]\nratio = "1 / (amount + 1)"\n'
SPEC += "".join(f'note_{copy} = "lower(note)"\n' for copy in range(4))
SPEC = SPEC.replace("[fields]", '[fields]\nnote = "text?"')
SPEC += "".join(f'[history.{name}]\nby = "customer"\n{text}\n' for name, text in HISTORY.items())
NUMBERS = count()
pytestmark = pytest.mark.filterwarnings("ignore:the frame has no column for note")


def at(**delta):
    return (shop.START + timedelta(**delta)).isoformat()


class Live:
    def __init__(self, workers, model):
        self.workers, self.model, self.topics = workers, model, Topics(workers.app)
        self.worker = workers.start(model.path).wait_ready()
        self._sent = 0

    def send(self, *events, **options):
        """The outcome of each event. A dict overrides the fields of a payment by one new customer."""
        customer, address = f"customer-{next(NUMBERS)}", self.workers.address
        events = [
            shop.payment(next(NUMBERS), **{"customer": customer} | event)
            if isinstance(event, dict)
            else event
            for event in events
        ]
        produce(address, self.topics["transactions"], events, **options)
        first, self._sent = self._sent, self._sent + len(events)

        def outcomes():
            records = [
                record for role in ("scores", "rejects") for record in read_topic(address, self.topics[role])
            ]
            messages = [
                json.loads(record.value) | {"key": record.key, "raw": record.value} for record in records
            ]
            ours = [message for message in messages if "topic" not in message["source"]]
            return len(ours) >= self._sent and sorted(ours, key=lambda message: message["source"]["offset"])

        found = wait_for(outcomes, lambda: self.worker.log)
        assert [message["source"]["offset"] for message in found] == list(range(self._sent))
        return found[first:]

    def feature(self, name, *events, **options):
        return [outcome["features"][name] for outcome in self.send(*events, **options)]


@pytest.fixture(scope="module")
def live(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    plain = shop.fit_model(folder / "plain", SPEC, trees=3)
    pipeline = make_pipeline(FunctionTransformer(refuse_the_cursed), plain.pipeline)
    sample = shop.rows_of(shop.payments(200), SPEC)
    model = save_model(folder / "model", plain.spec, pipeline, Thresholds(0.3, 0.8), sample)
    with Workers(broker, f"cases-{model.id}-{datetime.now():%H%M%S%f}", folder) as workers:
        yield Live(workers, model)
        report = verified(broker, workers.app, model.path)
        assert report.passed, report


def test_a_worker_with_no_history_says_so(live):
    assert "starting with no history" in live.worker.log


def test_an_event_that_arrives_after_a_newer_one_does_not_see_it(live):
    assert live.feature("payments_1d", {"at": at(minutes=5)}, {"at": at()}) == [0, 0]


def test_ties_follow_arrival_order(live):
    _, second = live.send({"amount": 100, "channel": None}, {"amount": 200, "channel": "x"})
    assert (second["features"]["sum_1d"], second["features"]["sum_before"]) == (100, 0)


def test_a_window_includes_its_old_edge(live):
    times = at(), at(days=1), at(days=1, milliseconds=1)
    assert live.feature("payments_1d", *({"at": time} for time in times)) == [0, 1, 1]


def test_a_very_late_event_is_scored_and_marked(live):
    outcomes = live.send(*({"at": at(days=day)} for day in (40, 1, 41)))
    assert [outcome["late"] for outcome in outcomes] == [False, True, False]
    assert outcomes[2]["features"]["count_30d"] == 1


def test_an_absurd_time_costs_no_history(live):
    assert live.feature("payments_1d", {}, {"at": "2099-01-01T00:00:00Z"}, {"at": at(seconds=1)})[2] == 1


def test_one_instant_however_it_is_written(live):
    seconds = int(datetime(2026, 3, 1, 6, 30, tzinfo=UTC).timestamp())
    times = "2026-03-01T12:00+05:30", "2026-03-01T06:30Z", seconds, seconds * 1000, "2026-03-01T06:30"
    features = [outcome["features"] for outcome in live.send(*({"at": time} for time in times))]
    assert [(row["payments_1d"], row["sum_before"]) for row in features] == [(n, 0) for n in range(5)]


def test_expired_values_leave_no_residue(live):
    small = [{"at": at(hours=12), "amount": amount} for amount in (0.62, 0, 1.14, 0)]
    features = live.send({"amount": 954_000_000}, *small, {"at": at(hours=30)})[-1]["features"]
    assert (features["sum_1d"], features["std_1d"]) == (
        pytest.approx(1.76, 1e-12),
        pytest.approx(0.5506, 1e-3),
    )
    features = live.send({"amount": 0.1}, {"amount": 0.2}, {"at": at(days=2)})[-1]["features"]
    assert (features["sum_1d"], features["mean_1d"]) == (0, None)


def test_ids_keep_their_identity(live):
    customers = "007", "7", 7, 9223372036854775801, 9223372036854775802, "9223372036854775801"
    assert live.feature("payments_1d", *({"customer": customer} for customer in customers)) == [
        0,
        0,
        1,
        0,
        0,
        1,
    ]


def test_null_absent_and_unseen_categories_are_scored_alone(live):
    absent = {
        name: value for name, value in shop.payment("-absent", customer="-").items() if name != "channel"
    }
    events = {"channel": None}, json.dumps(absent).encode(), {"channel": "pigeon"}
    null, missing, unseen = (live.send(event)[0]["score"] for event in events)
    assert null == missing
    assert 0 <= unseen <= 1


def test_no_infinity_is_published(live):
    assert live.feature("ratio", {"amount": -1}) == [None]


def test_poison_is_rejected_with_its_payload_and_leaves_no_trace(live):
    template = json.dumps(shop.payment("-poison", customer="poisoned", amount="AMOUNT"))
    amounts = [template.replace('"AMOUNT"', amount).encode() for amount in ('"abc"', "NaN", "1e999")]
    poison = [*amounts, None, b"\xff\xfe", b"[1, 2]"]
    keys = [b"key-%d" % number for number in range(7)]
    *rejects, good = live.send(*poison, {"id": "p-poison", "customer": "poisoned"}, keys=keys)
    assert [original_payload(reject["raw"]) for reject in rejects] == poison
    assert [outcome["key"] for outcome in (*rejects, good)] == keys
    assert rejects[0]["reason"].startswith("amount: expected")
    assert good["features"]["payments_1d"] == 0
    assert "abc" not in live.worker.log.replace(live.model.id, "")


def test_records_past_the_limits_are_rejected(live):
    outcomes = live.send({"note": "x" * 900_000}, b"[" * 9999, {}, {}, keys=[None, None, b"k" * 5000, None])
    assert [outcome.get("cause") for outcome in outcomes] == ["too_large", "too_deep", "too_large", None]
    assert outcomes[-1]["features"]["payments_1d"] == 0


def test_an_event_whose_score_would_not_fit_in_a_record_is_rejected(live):
    assert [outcome.get("cause") for outcome in live.send({"note": "x" * 250_000}, {})] == ["too_large", None]


def test_a_model_that_raises_on_one_event_still_gives_nine_outcomes(live):
    outcomes = live.send(*({"amount": CURSED_AMOUNT if row == 4 else 1} for row in range(9)))
    assert [outcome.get("cause") for outcome in outcomes] == [None] * 4 + ["model_error"] + [None] * 4
    assert json.loads(outcomes[4]["payload"])["amount"] == CURSED_AMOUNT


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_input(live, codec):
    assert live.feature("payments_1d", *[{}] * 20, compression_type=codec, linger_ms=50) == list(range(20))


def test_fraud_reports_and_reference_rows_count_from_their_own_time(live):
    address, fields = live.workers.address, {"customer": "bob", "merchant": "kiosk"}
    tiers = [
        {"customer": "bob", "since": at(days=day), "tier": tier} for day, tier in ((0, "gold"), (3, "basic"))
    ]
    produce(address, live.topics["accounts"], tiers)
    report = shop.payment("-reported", **fields)
    produce(address, live.topics["frauds"], [report, report, b"{}"])
    rejects = wait_for(
        lambda: [r for r in read_topic(address, live.topics["rejects"]) if b'"topic"' in r.value][1:],
        "rejects",
    )
    assert json.loads(rejects[0].value)["source"]["topic"] == live.topics["frauds"]
    features = [
        outcome["features"] for outcome in live.send(*(fields | {"at": at(days=d)} for d in (1, 2, 3)))
    ]
    assert [(row["tier"], row["merchant_frauds_3d"]) for row in features] == [
        ("gold", 0),
        ("gold", 1),
        ("basic", 1),
    ]


def test_history_and_ids_survive_a_restart(live):
    payments = [{"customer": "steady", "id": f"steady-{number}"} for number in (0, 1, 2, 3, 4, 4)]
    assert live.send(*payments)[-1]["cause"] == "duplicate"
    assert live.worker.stop() == 0
    live.worker = live.workers.start(live.model.path, state_dir=live.worker.state_dir)
    repeat, sixth = live.send(payments[0], {"customer": "steady"})
    assert (repeat["cause"], sixth["features"]["payments_1d"]) == ("duplicate", 5)
