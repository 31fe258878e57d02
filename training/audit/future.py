"""Was a field filled in afterwards, from an account's whole life?

History features cannot see ahead, but a column of the export can: today's account status, or a customer's
mean computed over the whole table.
"""

from collections.abc import Iterable, Iterator

import polars as pl

from hitherto.training.audit.alone import rules
from hitherto.training.audit.findings import Finding
from hitherto.training.dataset import ACCOUNT, hashes
from stream_app.batch.columns import LABEL, TIME, Columns, from_frame, take, to_frame
from stream_app.spec import TEXT_KINDS, Spec
from stream_app.spec.model import account_fields

MAX_ROWS = 150_000
MAX_KEYS = 6
MIN_ACCOUNTS = 20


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
            for other in (*self.numbers, LABEL):
                if other != name and (how := _whole_life_aggregate(frame, name, other, steady)):
                    what = how.format(self.spec.events.label if other == LABEL else other)
                    return (
                        f"{name} includes the future: it equals {what} over all rows with the same {key}, "
                        "later ones too; declare it under [history] instead"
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


def _whole_life_aggregate(frame: pl.DataFrame, name: str, other: str, steady: bool) -> str | None:
    """Words for an aggregate of `other` whose final value the field has while the running value differs."""
    given, value = pl.col(name), pl.col(other)
    total, count = value.fill_null(0).cum_sum(), value.cum_count()
    if steady:
        candidates = {
            "the mean of {0}": (given, value.mean(), total / count),
            "the median of {0}": (given, value.median(), total / count),
            "the deviation of {0}": (given, value.std(), pl.lit(0.0)),
            "the sum of {0}": (given, value.sum(), total),
            "the maximum of {0}": (given, value.max(), value.cum_max()),
            "the minimum of {0}": (given, value.min(), value.cum_min()),
            "a count": (given, value.count(), count),
        }
    else:
        of_others = (value.sum() - value) / (value.count() - 1)
        candidates = {
            "the leave-one-out mean of {0}": (given, of_others, total / count),
            "{0} divided by its mean": (value / given, value.mean(), total / count),
            "{0} less its mean": (value - given, value.mean(), total / count),
        }
    for how, (implied, whole, running) in candidates.items():
        ahead = frame.select(ACCOUNT, given=implied, whole=whole.over(ACCOUNT), running=running.over(ACCOUNT))
        if _tracks(ahead.filter(pl.len().over(ACCOUNT) > 2).drop_nulls()):
            return how
    return None


def _tracks(frame: pl.DataFrame) -> bool:
    """An honest estimate of an account's habit is about as far from the final value as the running one is."""
    given, whole, running = pl.col("given"), pl.col("whole"), pl.col("running")
    # Two columns that are both mostly zero agree by accident, so the commonest value proves nothing.
    telling = frame.filter(~whole.cast(float).is_close(running, rel_tol=1e-6), whole != whole.mode().min())
    if telling[ACCOUNT].n_unique() < MIN_ACCOUNTS or telling["whole"].n_unique() < 5:
        return False
    return (
        telling.select(((given - whole).abs() < 0.1 * (whole.cast(float) - running).abs()).mean()).item()
        >= 0.7
    )
