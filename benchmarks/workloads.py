"""The streams on which Hitherto and its peers are compared, with their specs, models and answers."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import drafted
from benchmarks.harness import cached, require, scratch
from benchmarks.peers.features import DAYS
from hitherto.training.files.rejects import Rejects
from hitherto.training.replay import replay
from hitherto.training.simulate import simulate
from hitherto.training.train import train
from stream_app.batch.columns import length, to_frame
from stream_app.model import Model
from stream_app.spec import Spec, load_spec, parse_spec

TRAINING_ROWS = 200_000
PIECE_ROWS = 250_000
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
    make_spec: Callable[[], Spec]
    key: str  # the field by which input records are keyed
    generate: Callable[[int, int], pl.DataFrame]  # from rows and a seed
    generate_part: Callable[[int, int, range], pl.DataFrame] | None = None  # only some of those rows

    @cached_property
    def spec(self) -> Spec:
        return self.make_spec()

    @property
    def model_name(self) -> str:
        return f"{self.name}-{hashlib.sha256(self.spec.text.encode()).hexdigest()[:8]}"

    def spec_file(self, folder: Path) -> Path:
        (folder / "spec.toml").write_text(self.spec.text)
        return folder / "spec.toml"

    def training_rows(self) -> pl.DataFrame:
        return self.generate(TRAINING_ROWS, 1)

    def model(self) -> Path:
        """A model folder, trained with the defaults."""
        path = scratch("models") / self.model_name
        return cached(path, lambda path: train(self.training_rows(), self.spec, path))

    def events(self, rows: int) -> pl.DataFrame:
        """Unlabelled transactions, as a producer would send them."""
        return self.generate(rows, 2).select(*self.spec.fields)

    def pieces(self, rows: int) -> Iterator[pl.DataFrame]:
        """Such transactions a piece at a time, and never all in memory if the generator can make parts."""
        if not self.generate_part:
            yield from self.events(rows).iter_slices(PIECE_ROWS)
            return
        for start in range(0, rows, PIECE_ROWS):
            yield self.generate_part(rows, 2, range(rows)[start : start + PIECE_ROWS]).select(
                *self.spec.fields
            )

    def accepted(self, events: pl.DataFrame) -> int:
        """How many of the events are not repeats."""
        return events[self.spec.events.id].n_unique() if self.spec.events.id else len(events)

    def as_genuine(self, events: pl.DataFrame) -> pl.DataFrame:
        """With labels that bring no fraud reports, since the live benchmarks send none."""
        return events.with_columns(pl.lit(0).alias(self.spec.events.label))

    def answers(self, events: pl.DataFrame | list[Path], skip: int) -> pl.DataFrame:
        """The features and scores of the accepted events after the first `skip`, from an offline replay.

        Files must hold their events `as_genuine`.
        """
        model, parts = Model.load(self.model()), []
        source = events if isinstance(events, list) else self.as_genuine(events)
        for rows in replay(source, self.spec, rejects=Rejects()):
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
    "drafted": Workload("drafted", drafted.spec, "card_id", drafted.payments, drafted.payments),
    "accounts": Workload(
        "accounts",
        lambda: load_spec("paysim"),
        "nameOrig",
        lambda rows, seed: simulate(rows, seed, new_accounts=True),
    ),
    "windows": Workload("windows", lambda: card_spec(_WINDOW_FEATURES), "CUSTOMER_ID", card_payments),
}
