"""Small fitted pipelines over hand-made rows, so that these tests need neither files nor the engine."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, TargetEncoder

from stream_app.batch.columns import LABEL, Text
from stream_app.model import Thresholds, model_frame, save_model
from stream_app.spec import parse_spec

SPEC = """
[events]
time = "at"
label = "fraud"

[fields]
account = "id"
amount = "number"
age = "number?"
abroad = "bool"
channel = "category?"
merchant = "category?"
note = "text?"

[history.payments]
by = "account"
agg = "count"

[model]
inputs = ["amount", "age", "abroad", "payments", "channel", "merchant", "note"]
"""
NUMBERS = ["amount", "age", "abroad", "payments"]
CHANNELS = ["web", "shop", "phone", "a channel with a long name", None]
MERCHANTS = [f"m{number}" for number in range(40)]


def make_rows(count, seed=0):
    random = np.random.default_rng(seed)

    def pick(values):
        return [values[index] for index in random.integers(len(values), size=count)]

    amount, abroad = random.lognormal(4, 1, count).round(2), (random.random(count) < 0.2) * 1.0
    age = np.where(random.random(count) < 0.1, np.nan, random.integers(900, size=count))
    channel, merchant = pick(CHANNELS), pick([*MERCHANTS, None])
    odds = 1.5 * np.log(amount) - 9.5 + 2 * abroad + 2 * np.isnan(age)
    odds += 1.5 * (np.array(channel, object) == "web") + 3 * (np.array(merchant, object) == "m7")
    return {
        "account": Text.of(pick([f"c{number}" for number in range(100)])),
        "amount": amount,
        "age": age,
        "abroad": abroad,
        "payments": random.integers(20, size=count) * 1.0,
        "channel": Text.of(channel),
        "merchant": Text.of(merchant),
        "note": Text.of(pick(["gift card", "rent for May", "urgent gift", None])),
        LABEL: (random.logistic(size=count) < odds) * 1.0,
    }


def trees(**options):
    return HistGradientBoostingClassifier(**{"max_iter": 12, "random_state": 0} | options)


def usual_columns():
    return make_column_transformer(
        ("passthrough", NUMBERS),
        (OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=4), ["channel"]),
        (TargetEncoder(target_type="binary"), ["merchant"]),
        sparse_threshold=0,
    )


def fit(*steps, spec=SPEC):
    rows = make_rows(3000)
    pipeline = make_pipeline(*steps or (usual_columns(), trees()))
    return pipeline.fit(model_frame(parse_spec(spec), rows), rows[LABEL].astype(int))


def save(path, pipeline, spec=SPEC, thresholds=(0.3, 0.6), **options):
    return save_model(path, parse_spec(spec), pipeline, Thresholds(*thresholds), make_rows(3000), **options)


class Fussy(ClassifierMixin, BaseEstimator):
    """Scores by the amount, and raises on an amount of exactly 13."""

    def fit(self, X, y):
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, X):
        amounts = np.nan_to_num(np.asarray(X)[:, 0])
        if (amounts == 13).any():
            raise ValueError("unlucky\nand a second line")
        scores = amounts / (amounts + 1000)
        return np.column_stack([1 - scores, scores])
