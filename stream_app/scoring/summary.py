"""What each threshold and rule caught, and what it cost, over scored rows."""

from typing import NamedTuple

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from stream_app.batch.columns import LABEL, Columns, length
from stream_app.model import Model
from stream_app.scoring.policy import APPROVE, DECLINE, REVIEW, SCORE, Policy

ALL, ALERTS = "all transactions", "all alerts"


class Totals(NamedTuple):
    """The transactions that one threshold, rule or decision applied to."""

    rows: float
    frauds: float
    genuine: float
    fraud_amount: float
    genuine_amount: float
    sole_frauds: float  # frauds that no other threshold or rule matched


class Summary:
    def __init__(self, model: Model) -> None:
        self._policy, self._thresholds, self._amount = (
            Policy(model),
            model.thresholds,
            model.spec.model.amount,
        )
        self._totals: dict[str, np.ndarray] = {}

    def add(self, scored: Columns) -> None:
        scores = scored[SCORE]
        verdicts = self._policy.decide(scored)
        labels = scored.get(LABEL, np.full(length(scored), np.nan))
        amounts = np.nan_to_num(scored[self._amount]) if self._amount else np.zeros(len(scores))

        causes = {
            f"{action} >= {threshold:.3g}": scores >= threshold
            for action, threshold in self._thresholds._asdict().items()
            if threshold is not None
        }
        matches = np.any([np.zeros(len(scores)), *causes.values()], axis=0).astype(np.int64)
        for name, action, _ in self._policy.conditions:
            causes[f"{name} ({action})"] = verdicts.fired[name]
            matches += verdicts.fired[name]
        groups = causes | {
            "reviewed": verdicts.decisions == REVIEW,
            "declined": verdicts.decisions == DECLINE,
            ALERTS: verdicts.decisions != APPROVE,
            ALL: np.ones(len(scores), bool),
        }
        fraud, genuine = labels == 1, labels == 0
        for name, rows in groups.items():
            frauds, others = rows & fraud, rows & genuine
            counts = map(np.count_nonzero, (rows, frauds, others))
            sole = np.count_nonzero(matches[frauds] == 1) if name in causes else np.nan
            totals = np.array([*counts, amounts[frauds].sum(), amounts[others].sum(), sole])
            self._totals[name] = self._totals.get(name, 0) + totals

    @property
    def outcomes(self) -> dict[str, Totals]:
        """By threshold, then by rule, then by final decision."""
        return {name: Totals(*totals.tolist()) for name, totals in self._totals.items()}

    def table(self) -> Table:
        outcomes = self.outcomes
        everything = outcomes.get(ALL, Totals(0, 0, 0, 0, 0, 0))
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        table.add_column("", overflow="fold")
        for header in self._cells(everything, everything):
            table.add_column(header, justify="right")
        for name, outcome in outcomes.items():
            if name == "reviewed":
                table.add_section()
            cells = self._cells(outcome, everything).values()
            table.add_row(Text(repr(name)[1:-1]), *cells, style="bold" if name == ALERTS else None)
        return table

    def _cells(self, outcome: Totals, everything: Totals) -> dict[str, str]:
        cells = {"rows": f"{outcome.rows:,.0f}"}
        if not everything.frauds + everything.genuine:
            return cells | {"share": _share(outcome.rows, everything.rows)}
        cells["frauds"] = f"{outcome.frauds:,.0f}"
        if self._policy.conditions:
            cells["only\nthis"] = "" if np.isnan(outcome.sole_frauds) else f"{outcome.sole_frauds:,.0f}"
        cells["genuine"] = f"{outcome.genuine:,.0f}"
        cells["precision"] = _share(outcome.frauds, outcome.frauds + outcome.genuine)
        cells["recall"] = _share(outcome.frauds, everything.frauds)
        if self._amount:
            cells["fraud\nmoney"] = _money(outcome.fraud_amount)
            cells["genuine\nmoney"] = _money(outcome.genuine_amount)
        return cells


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def _money(amount: float) -> str:
    for size, suffix in (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if abs(amount) >= size:
            return f"{amount / size:,.1f}{suffix}"
    return f"{amount:.0f}"
