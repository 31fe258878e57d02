"""The two streams on which Hitherto and its peers are compared, with their specs, models and answers."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import cached, require, scratch
from benchmarks.peers.features import DAYS
from hitherto.training.replay import replay
from hitherto.training.simulate import simulate
from hitherto.training.train import train
from stream_app.batch.columns import length, to_frame
from stream_app.model import Model
from stream_app.spec import Spec, load_spec, parse_spec

TRAINING_ROWS = 200_000
CARD_EVENTS = """
[events]
time = "TX_DATETIME"
label = "TX_FRAUD"

[fields]
CUSTOMER_ID = "id"
TERMINAL_ID = "id"
TX_AMOUNT = "number"
"""


@dataclass(frozen=True)
class Workload:
    name: str
    spec: Spec
    key: str  # the field by which input records are keyed
    generate: Callable[[int, int], pl.DataFrame]  # from rows and a seed

    def model(self) -> Path:
        """A model folder, trained with the defaults."""
        digest = hashlib.sha256(self.spec.text.encode()).hexdigest()[:8]
        path = scratch("models") / f"{self.name}-{digest}"
        return cached(path, lambda path: train(self.generate(TRAINING_ROWS, 1), self.spec, path))

    def events(self, rows: int) -> pl.DataFrame:
        """Unlabelled transactions, as a producer would send them."""
        return self.generate(rows, 2).select(*self.spec.fields)

    def answers(self, events: pl.DataFrame, skip: int) -> pl.DataFrame:
        """The features and scores of the events after the first `skip`, from an offline replay."""
        model, parts = Model.load(self.model()), []
        for rows in replay(events.with_columns(pl.lit(0).alias(self.spec.events.label)), self.spec):
            if skip < length(rows):
                wanted = {name: rows[name] for name in self.spec.features} | {"score": model.predict(rows)}
                parts.append(to_frame(wanted, self.spec.kinds)[max(skip, 0) :])
            skip -= length(rows)
        return pl.concat(parts)


def card_payments(rows: int, seed: int) -> pl.DataFrame:
    """The Fraud Detection Handbook's shape: 5,000 customers, 10,000 terminals, about 9,600 payments a day."""
    random = np.random.default_rng(seed)
    activity, usual = random.uniform(0, 1, 5000), random.uniform(5, 100, 5000)
    customers = random.choice(5000, rows, p=activity / activity.sum())
    stolen = random.random(rows) < 0.01
    amounts = np.abs(usual[customers] * random.normal(1, 0.5, rows)) * np.where(stolen, 3, 1)
    return pl.DataFrame(
        {
            "TX_DATETIME": 1_522_540_800 + random.exponential(9, rows).cumsum().astype(np.int64),
            "CUSTOMER_ID": customers,
            "TERMINAL_ID": (2 * customers + random.integers(0, 80, rows)) % 10_000,
            "TX_AMOUNT": amounts.round(2),
            "TX_FRAUD": stolen.astype(np.int64),
        }
    )


def card_spec(features: dict[str, dict[str, str]]) -> Spec:
    """A spec for card payments whose model reads the amount and these history features."""
    text = f"{CARD_EVENTS}\n[model]\ninputs = {['TX_AMOUNT', *features]}\n"
    for name, keys in features.items():
        text += f"\n[history.{name}]\n" + "".join(f'{key} = "{value}"\n' for key, value in keys.items())
    return parse_spec(text)


def check_answers(who: str, found: pl.DataFrame, expected: pl.DataFrame, tolerance: float) -> None:
    """Require every expected column to agree in every row, within a relative and absolute tolerance."""
    require(len(found) == len(expected), f"{who} gave {len(found)} rows, not {len(expected)}")
    for wanted in expected.get_columns():
        require(wanted.name in found.columns, f"{who} gave no {wanted.name}")
        got = found[wanted.name]
        if wanted.dtype == pl.String:
            agree = got.cast(pl.String).eq_missing(wanted).to_numpy()
        else:
            agree = np.isclose(_numbers(got), _numbers(wanted), tolerance, tolerance, equal_nan=True)
        row = int(agree.argmin())
        require(agree.all(), f"{who} gave {wanted.name} = {got[row]} in row {row}, not {wanted[row]}")


def _numbers(series: pl.Series) -> np.ndarray:
    return (series.dt.epoch("us") if series.dtype == pl.Datetime else series).cast(pl.Float64).to_numpy()


_WINDOW_FEATURES = {
    f"{who}_{agg}_{days}d": {"by": f"{who.upper()}_ID", "agg": agg, "window": f"{days}d", **of}
    for who in ("customer", "terminal")
    for days in DAYS
    for agg, of in [("count", {}), ("mean", {"of": "TX_AMOUNT"})]
}
WORKLOADS = {
    "accounts": Workload(
        "accounts",
        load_spec("paysim"),
        "nameOrig",
        lambda rows, seed: simulate(rows, seed, new_accounts=True),
    ),
    "windows": Workload("windows", card_spec(_WINDOW_FEATURES), "CUSTOMER_ID", card_payments),
}
