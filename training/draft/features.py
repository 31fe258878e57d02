"""The features that a draft starts with."""

from dataclasses import dataclass, field

from stream_app.spec import Duration

_WINDOWS = ["1h", "1d", "7d", "30d"]
_SIDES = [("orig", "dest"), ("sender", "receiver"), ("payer", "payee"), ("from", "to")]


@dataclass
class Features:
    history: dict[str, tuple[str, dict[str, str]]] = field(default_factory=dict)  # a comment and the table
    derived: dict[str, str] = field(default_factory=dict)
    helpers: set[str] = field(default_factory=set)  # features that only feed others

    def add(self, name: str, comment: str, **table: str) -> str:
        self.history[name] = comment, table
        return name

    @property
    def inputs(self) -> list[str]:
        return [name for name in (*self.history, *self.derived) if name not in self.helpers]


def suggest(
    keys: list[str], amount: str | None, clock: str | None, tick_us: float, reports: bool, delay: str | None
) -> Features:
    """`clock` is a time field, and `tick_us` the smallest step between two different times."""
    features = Features()
    for key in keys:
        _velocity(features, key, amount, [window for window in _WINDOWS if Duration(window).us >= tick_us])
        if reports:
            _fraud_rate(features, key, delay)
    for other in keys[1:]:
        _pair(features, keys[0], other, amount)
    if clock:
        helpers = ["hour_sin", "hour_cos"] if tick_us < Duration("1d").us else []
        features.derived |= {
            f"{clock}_{helper}": f'{helper}("{clock}")' for helper in [*helpers, "is_weekend"]
        }
    return features


def _velocity(features: Features, key: str, amount: str | None, windows: list[str]) -> None:
    for place, window in enumerate(windows):
        comment = "" if place else f"How busy this {key} has been."
        features.add(f"{key}_count_{window}", comment, by=key, agg="count", window=window)
    features.add(f"{key}_seconds_since_last", "", by=key, agg="since_last", window="30d")
    if amount:
        features.add(f"{key}_sum_1d", "What it usually moves.", by=key, agg="sum", of=amount, window="1d")
        for agg in ("mean", "max"):
            usual = features.add(f"{key}_{agg}_30d", "", by=key, agg=agg, of=amount, window="30d")
            features.derived[f"{amount}_over_{key}_{agg}"] = f'"{amount}" / {usual}'


def _fraud_rate(features: Features, key: str, delay: str | None) -> None:
    comment = "Only the frauds that had been reported by then."
    for window in ("7d", "30d"):
        frauds = features.add(
            f"{key}_frauds_{window}", comment, stream="frauds", by=key, agg="count", window=window
        )
        comment = ""
        if delay:
            mature = features.add(f"{key}_mature_{window}", "", by=key, agg="count", window=window, lag=delay)
            features.helpers.add(mature)
            features.derived[f"{key}_fraud_rate_{window}"] = f"{frauds} / ({mature} + 1)"


def _pair(features: Features, payer: str, other: str, amount: str | None) -> None:
    comment = f"0 for the first payment of this {payer} with this {other} in 30 days."
    features.add(f"{payer}_seen_{other}", comment, by=payer, agg="seen", of=other, window="30d")
    features.add(f"{other}_distinct_{payer}_7d", "", by=other, agg="distinct", of=payer, window="7d")
    if amount and any(payer.lower().replace(one, two) == other.lower() for one, two in _SIDES):
        comment = "Money that this sender has itself received, as a mule has."
        features.add(
            f"{payer}_received_1d", comment, by=other, match=payer, agg="sum", of=amount, window="1d"
        )
