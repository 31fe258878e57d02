"""A small shop with ids, merchants, account tiers and late labels, and models for it."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from hitherto.training.replay import replay
from stream_app.batch.columns import LABEL, concat
from stream_app.model import Thresholds, model_frame, save_model
from stream_app.spec import parse_spec

SPEC = """
[events]
id = "id"
time = "at"
label = "fraud"
label_delay = "2d"

[fields]
customer = "id"
merchant = "id"
channel = "category?"
amount = "number"

[reference.accounts]
by = "customer"
time = "since"
fields = { tier = "category" }

[history.payments_1d]
by = "customer"
agg = "count"
window = "1d"

[history.merchant_frauds_3d]
stream = "frauds"
by = "merchant"
agg = "count"
window = "3d"

[model]
inputs = ["amount", "channel", "payments_1d"]

[decisions.rules]
very_large = { when = "amount > 1000000", then = "decline" }
"""
START = datetime(2026, 3, 1, tzinfo=UTC)
START_US = int(START.timestamp() * 1e6)
HOUR_US = 3600 * 10**6


def payment(number, **changes):
    fields = {"customer": "ann", "merchant": "bakery", "channel": "web", "amount": 20.0}
    return {"id": f"p{number}", "at": START.isoformat(), **fields, **changes}


def payments(count, seed=0):
    """Ten days of payments, timed to the hour so that many tie. Large ones on the web tend to be fraud."""
    random = np.random.default_rng(seed)
    amount, channel = random.lognormal(3.5, 1, count).round(2), random.choice(["web", "shop", "phone"], count)
    odds = 4 * np.log(amount) - 22 + 2 * (channel == "web")
    return pl.DataFrame(
        {
            "id": [f"s{seed}-{number}" for number in range(count)],
            "at": _hours(np.sort(random.integers(240, size=count))),
            "customer": [f"c{number}" for number in random.integers(200, size=count)],
            "merchant": [f"m{number}" for number in random.integers(30, size=count)],
            "channel": channel,
            "amount": amount,
            "fraud": (random.logistic(size=count) < odds).astype(int),
        }
    )


def accounts():
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "customer": [f"c{number}" for number in random.integers(200, size=300)],
            "since": _hours(random.integers(240, size=300)),
            "tier": random.choice(["basic", "gold", "suspended"], 300),
        }
    )


def rows_of(frame, spec=SPEC):
    frame = frame.with_columns(refund_of=pl.lit(None, pl.String))
    return concat(
        replay(frame, parsed := parse_spec(spec), {"accounts": accounts()} | _few_others(frame, parsed))
    )


def fit_model(path, spec=SPEC, thresholds=(0.3, 0.8), trees=20):
    """Its test figures are measured on payments that it was not fitted on."""
    parsed, fitted, tested = (
        parse_spec(spec),
        rows_of(payments(4000, 1), spec),
        rows_of(payments(4000, 2), spec),
    )
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((encoder, ["channel"]), remainder="passthrough")
    pipeline = make_pipeline(columns, HistGradientBoostingClassifier(max_iter=trees, max_depth=3))
    pipeline.fit(model_frame(parsed, fitted), fitted[LABEL].astype(int))
    alerts = pipeline.predict_proba(model_frame(parsed, tested))[:, 1] >= thresholds[0]
    frauds = tested[LABEL] == 1
    metrics = {"precision": float(frauds[alerts].mean()), "recall": float(alerts[frauds].mean())}
    return save_model(path, parsed, pipeline, Thresholds(*thresholds), tested, metrics=metrics)


def _few_others(frame, spec):
    logins = frame.select("at", "customer", login="id", ok=True)
    answers = frame.select("id", answered_at="at", result=pl.lit("declined"))
    return {name: rows for name, rows in (("logins", logins), ("auth", answers)) if name in spec.streams}


def _hours(hours):
    return pl.Series(START_US + hours * HOUR_US).cast(pl.Datetime("us", "UTC"))
