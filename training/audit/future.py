"""Was a field filled in afterwards, from an account's whole life?

History features cannot see ahead, but a column of the export can: today's account status, or a customer's
mean computed over the whole table.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from stream_app.columns import LABEL, TIME, Columns, from_frame, take, to_frame
from stream_app.spec import TEXT_KINDS, Spec
from stream_app.spec.model import account_fields
from training.audit.alone import rules
from training.audit.findings import Finding
from training.dataset import ACCOUNT, hashes

MAX_ROWS = 150_000
MAX_KEYS = 6
MIN_ACCOUNTS = 20
POSITION = "_position"


class Lives:
    """Every row of some accounts, for each id field. The more rows pass, the fewer accounts are kept."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        supplied = {source for name in spec.model.inputs for source in spec.sources(name)}
        self.suspects = sorted(name for name in supplied if spec.kinds[name] != "id")
        self.numbers = [name for name in spec.fields if spec.kinds[name] not in TEXT_KINDS]
        self._shares = dict.fromkeys(account_fields(spec)[:MAX_KEYS], 1.0)
        self._frames: dict[str, pl.DataFrame] = {}

    def watch(self, batches: Iterable[Columns]) -> Iterator[Columns]:
        """Pass batches on, keeping a sample of them."""
        for rows in batches:
            wanted = {
                name: rows[name] for name in (*self.suspects, *self.numbers, TIME, LABEL) if name in rows
            }
            for key in self._shares:
                accounts = hashes(rows[key])
                frame = to_frame(take(wanted | {ACCOUNT: accounts}, accounts < self._shares[key]), {})
                frame = pl.concat([self._frames[key], frame]) if key in self._frames else frame
                while frame.height > MAX_ROWS:
                    self._shares[key] /= 2
                    frame = frame.filter(pl.col(ACCOUNT) < self._shares[key])
                self._frames[key] = frame
            yield rows

    def check(self) -> list[Finding]:
        findings: dict[str, Finding] = {}
        for key, frame in self._frames.items():
            frame = frame.filter(pl.len().over(ACCOUNT) > 1).sort(TIME, maintain_order=True)
            for name in self.suspects:
                if name not in findings and (evidence := self._evidence(frame, key, name)):
                    readers = [
                        chosen for chosen in self.spec.model.inputs if name in self.spec.sources(chosen)
                    ]
                    features = tuple(dict.fromkeys([name, *readers]))
                    findings[name] = Finding("leak", "knows_future", features, evidence)
        return list(findings.values())

    def _evidence(self, frame: pl.DataFrame, key: str, name: str) -> str | None:
        if frame.is_empty():
            return None
        steady = frame.group_by(ACCOUNT).agg(pl.col(name).n_unique() == 1)[name].to_numpy().mean() >= 0.9
        if self.spec.kinds[name] not in TEXT_KINDS:
            others = [other for other in (*self.numbers, LABEL) if other != name]
            if match := _whole_life_aggregate(frame, name, others, steady):
                how, other = match
                of = self.spec.events.label if other == LABEL else other
                what = "number of" if how == "count" else f"{how} of {of} over all"
                return (
                    f"{name} includes the future: it equals the {what} rows with the "
                    f"same {key}, later ones too; declare it under [history] instead"
                )
        if steady and (rule := _foresight(frame, name)):
            return (
                f"{name} was written after the fact: it never changes within one {key}, and {rule}; "
                "join it as of each transaction under [reference] instead"
            )
        return None


def _foresight(frame: pl.DataFrame, name: str) -> str | None:
    """Compare accounts that will have a fraud with the rest, on a first row that is still genuine."""
    accounts = frame.group_by(ACCOUNT, maintain_order=True).agg(
        pl.col(name).first(), pl.col(LABEL).max(), _opens=pl.col(LABEL).first()
    )
    first = from_frame(accounts.filter(pl.col("_opens") == 0))
    if min(first[LABEL].sum(), (1 - first[LABEL]).sum()) < MIN_ACCOUNTS:
        return None
    for rule in rules(first[name], first[LABEL]):
        if rule.restates or (rule.sure_recall - rule.false_rate >= 0.5 and rule.precision >= 0.7):
            return (
                f"{rule.condition} marks {rule.recall:.0%} of accounts before their first fraud, "
                f"against {rule.false_rate:.1%} of those that never have one"
            )
    return None


def _whole_life_aggregate(
    frame: pl.DataFrame, name: str, others: list[str], steady: bool
) -> tuple[str, str] | None:
    """An aggregate whose final value the field already has, on rows where the running value is different."""
    for other in others:
        value = pl.col(other)
        total, count = value.fill_null(0).cum_sum(), value.cum_count()
        candidates = {"leave-one-out mean": ((value.sum() - value) / (value.count() - 1), total / count)}
        if steady:
            candidates = {
                "mean": (value.mean(), total / count),
                "median": (value.median(), total / count),
                "deviation": (value.std(), pl.lit(0.0)),
                "sum": (value.sum(), total),
                "max": (value.max(), value.cum_max()),
                "min": (value.min(), value.cum_min()),
                "count": (value.count(), count),
            }
        for how, (whole, running) in candidates.items():
            ahead = frame.select(
                ACCOUNT, given=pl.col(name), whole=whole.over(ACCOUNT), running=running.over(ACCOUNT)
            ).filter(pl.len().over(ACCOUNT) > 2)
            if _tracks(ahead.drop_nulls()):
                return how, other
    return None


def _tracks(frame: pl.DataFrame) -> bool:
    """An honest estimate of an account's habit is about as far from the final value as the running one is."""
    given, whole, running = (
        frame[name].cast(pl.Float64).to_numpy() for name in ("given", "whole", "running")
    )
    differs = ~np.isclose(whole, running)
    if frame[ACCOUNT].filter(differs).n_unique() < MIN_ACCOUNTS or len(np.unique(whole[differs])) < 5:
        return False
    return bool(np.mean((np.abs(given - whole) < 0.1 * np.abs(whole - running))[differs]) >= 0.7)
