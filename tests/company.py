"""A company with every kind of event: payments, rates, logins, issuer answers, chargebacks and reversals."""

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier

import hitherto
from hitherto.training.replay import replay
from stream_app.batch.columns import concat
from stream_app.model import Thresholds, model_frame, save_model
from tests.shop import START_US

SPEC = """
[events]
id = "id"
time = "at"
label = "fraud"
label_delay = "2d"
wait = "2s"
where = "kind = 'payment'"

[fields]
card = "id"
currency = "category"
amount = "number"

[reference.rates]
by = "currency"
time = "since"
where = "kind = 'rate'"
fields = { rate = "number" }

[streams.logins]
time = "at"
id = "login"
where = "kind = 'login'"
fields = { card = "id", ok = "bool" }

[followups.auth]
time = "answered_at"
where = "kind = 'answer'"
fields = { result = "category" }

[followups.frauds]
where = "kind = 'chargeback'"

[derived]
euros = "amount * rate"

[history]
euros_1d = { by = "card", agg = "sum", of = "euros", window = "1d" }
failed_logins = { stream = "logins", by = "card", agg = "count", window = "6h", where = "not ok" }
declines = { stream = "auth", by = "card", agg = "count", window = "1d", where = "result = 'declined'" }
frauds = { stream = "frauds", by = "card", agg = "count" }

[model]
inputs = ["amount", "euros_1d", "failed_logins", "declines", "frauds"]
"""
TIMES = {
    "rates": "since",
    "logins": "at",
    "auth": "answered_at",
    "frauds": "reported_at",
    "transactions": "at",
}


def traffic(count, seed=0):
    """Ten days, with each stream in the order of its times. Transactions come first."""
    random = np.random.default_rng(seed)
    minutes, ids = np.sort(random.integers(14_400, size=count)), np.array([f"p{n}" for n in range(count)])
    amounts = random.lognormal(3.5, 1, count).round(2)
    disputed = np.flatnonzero(amounts * random.random(count) > 50)
    days, undone = np.arange(10).repeat(2), disputed[::3]

    def cards():
        return [f"c{n}" for n in random.integers(count // 15, size=count)]

    def events(name, kind, minutes, **columns):
        times = pl.Series(START_US + minutes * 60_000_000).cast(pl.Datetime("us", "UTC"))
        return name, pl.DataFrame({"kind": kind, TIMES[name]: times, **columns}).sort(
            TIMES[name], maintain_order=True
        )

    reported = np.append(minutes[disputed] + 300, minutes[undone] + 1500)
    labels = np.arange(len(reported)) < len(disputed)
    return dict(
        [
            events(
                "transactions",
                "payment",
                minutes,
                id=ids,
                card=cards(),
                currency=random.choice(["EUR", "USD"], count),
                amount=amounts,
            ),
            events(
                "rates", "rate", days * 1440, currency=["EUR", "USD"] * 10, rate=random.uniform(0.5, 2, 20)
            ),
            events(
                "logins",
                "login",
                random.permutation(minutes),
                login=ids,
                card=cards(),
                ok=random.random(count) < 0.6,
            ),
            events(
                "auth", "answer", minutes + 1, id=ids, result=random.choice(["approved", "declined"], count)
            ),
            events("frauds", "chargeback", reported, id=ids[np.append(disputed, undone)], fraud=labels),
        ]
    )


def others(streams):
    return {name: frame for name, frame in streams.items() if name != "transactions"}


def records(streams):
    """Each event with its stream, in the recorded order."""
    named = [(name, row) for name in TIMES for row in streams[name].to_dicts()]
    return sorted(named, key=lambda pair: pair[1][TIMES[pair[0]]])


def replayed(streams):
    return hitherto.replay(streams["transactions"], SPEC, streams=others(streams))


def fit_model(path, spec=SPEC):
    streams, parsed = traffic(2000, seed=1), hitherto.parse_spec(spec)
    rows = concat(replay(streams["transactions"], parsed, others(streams)))
    classifier = HistGradientBoostingClassifier(max_iter=10).fit(
        model_frame(parsed, rows), rows["_label"] == 1
    )
    return save_model(
        path, parsed, classifier, Thresholds(0.3, 0.8), rows, metrics={"precision": 0.1, "recall": 0.1}
    )


def assert_scored_as_files(messages, streams, model):
    scored = hitherto.score(streams["transactions"], model, streams=others(streams))
    assert [message["id"] for message in messages] == scored["id"].to_list()
    for name in messages[0]["features"]:
        assert [message["features"][name] for message in messages] == scored[name].to_list(), name
    assert [message["score"] for message in messages] == scored["score"].to_list()
