"""Does one input, or one range of it, predict the label by itself?

A rule is found on half of the rows and measured on the other half.
"""

from dataclasses import dataclass

import numpy as np

from hitherto.training.audit.findings import Finding
from hitherto.training.dataset import WEIGHT
from stream_app.batch.columns import LABEL, Column, Columns, Text
from stream_app.spec import FRAUDS, Spec


@dataclass(frozen=True)
class Telltale:
    condition: str
    recall: float
    false_rate: float  # the share of genuine rows that it flags
    precision: float
    frauds: int  # how many it was measured on

    def __str__(self) -> str:
        return (
            f"{self.condition} covers {self.recall:.1%} of frauds and {self.false_rate:.2%} of genuine rows "
            f"(precision {self.precision:.0%})"
        )

    @property
    def sure_recall(self) -> float:
        """The recall, discounted when it rests on a handful of frauds."""
        return self.recall * self.frauds / (self.frauds + 2)

    @property
    def restates(self) -> bool:
        noisy_copy = self.sure_recall - self.false_rate >= 0.75 and self.false_rate <= 0.15
        partial_copy = self.sure_recall >= 0.6 and self.precision >= 0.8 and self.false_rate <= 0.01
        return noisy_copy or partial_copy

    @property
    def suspicious(self) -> bool:
        return self.sure_recall >= min(max(0.45, 15 * self.false_rate), 0.65 + self.false_rate)


def rules(column: Column, labels: np.ndarray, weights: np.ndarray | None = None) -> list[Telltale]:
    """The best conditions on a column, from the widest to the most precise. Labels are 0 or 1."""
    weights = np.ones(len(labels)) if weights is None else weights
    frauds, genuine = weights * labels, weights * (1 - labels)
    if isinstance(column, Text):
        # Earlier against later rows, or an id would "predict" the other rows of its own burst.
        first = np.cumsum(labels) <= labels.sum() // 2
        series = column.to_series().fill_null("")
        values, codes = series.unique().sort().to_numpy(), series.rank("dense").to_numpy() - 1
    else:
        first = np.where(labels == 1, np.cumsum(labels), np.cumsum(1 - labels)) % 2 == 0
        values, codes = np.unique(column, return_inverse=True)
    counts = [
        np.bincount(codes, side * half, len(values)) for half in (first, ~first) for side in (frauds, genuine)
    ]
    if not all(count.any() for count in counts):
        return []
    hits, misses, held_hits, held_misses = (count / count.sum() for count in counts)
    odds = genuine.sum() / frauds.sum()
    found = []
    for penalty in (1, 4, 10, 2 * odds):
        gain = hits - penalty * misses
        chosen, condition = (
            _best_values(values, gain) if isinstance(column, Text) else _best_range(values, gain)
        )
        recall, false_rate = float(held_hits[chosen].sum()), float(held_misses[chosen].sum())
        if recall:
            precision = float(recall / (recall + odds * false_rate))
            found.append(Telltale(condition, recall, false_rate, precision, int(labels[~first].sum())))
    return found


def _best_values(values: np.ndarray, gain: np.ndarray) -> tuple[np.ndarray, str]:
    ranked = np.argsort(-gain)[: (gain > 0).sum()]
    shown = ", ".join(repr(value[:40]) if value else "missing" for value in values[ranked[:3]])
    return gain > 0, f"the value {shown}" + (f" or {len(ranked) - 3} others" if len(ranked) > 3 else "")


def _best_range(values: np.ndarray, gain: np.ndarray) -> tuple[np.ndarray, str]:
    """The sorted values inside or outside one range, whichever gains more; and missing ones if they add."""
    present = ~np.isnan(values)
    inside, outside = _best_run(gain[present]), _best_run(-gain[present])
    chosen, parts = np.zeros(len(values), bool), []
    two_sided = 0 < outside.start < outside.stop < present.sum()
    if two_sided and gain[present].sum() - gain[outside].sum() > gain[inside].sum():
        chosen[present], chosen[outside] = True, False
        parts.append(f"a value up to {values[outside.start - 1]:.7g} or from {values[outside.stop]:.7g}")
    elif inside.start < inside.stop:
        chosen[inside] = True
        low, high = values[inside][[0, -1]]
        parts.append(f"the value {low:.7g}" if low == high else f"the range {low:.7g} to {high:.7g}")
    if (gain[~present] > 0).any():
        chosen[~present] = True
        parts.append("a missing value")
    return chosen, " or ".join(parts)


def _best_run(gain: np.ndarray) -> slice:
    """The consecutive entries with the largest sum."""
    totals = np.r_[0, np.cumsum(gain)]
    end = int(np.argmax(totals - np.minimum.accumulate(totals)))
    return slice(int(np.argmin(totals[: end + 1])), end)


def restating(column: Column, labels: np.ndarray) -> Telltale | None:
    """A condition on the column that all but equals the label, if any. Unknown labels are skipped."""
    known = ~np.isnan(labels)
    return next((rule for rule in rules(column[known], labels[known]) if rule.restates), None)


def check(spec: Spec, rows: Columns) -> list[Finding]:
    findings = []
    for name in spec.model.inputs:
        history = [spec.history[read] for read in spec.closure([name]) if read in spec.history]
        found = rules(rows[name], rows[LABEL], rows[WEIGHT])
        copy = max((rule for rule in found if rule.restates), key=_merit, default=None)
        strong = max((rule for rule in found if rule.suspicious), key=_merit, default=None)
        if copy and any(feature.stream == FRAUDS for feature in history):
            advice = "check that fraud reports really arrive as soon as the spec says"
            findings.append(Finding("warning", "predicts_alone", (name,), f"{copy}; {advice}"))
        elif copy:
            findings.append(Finding("leak", "restates_label", (name,), f"restates the label: {copy}"))
        elif strong and not history:
            advice = "check that it is written before the decision"
            findings.append(Finding("warning", "predicts_alone", (name,), f"{strong}; {advice}"))
    return findings


def _merit(rule: Telltale) -> float:
    return rule.recall * rule.precision
