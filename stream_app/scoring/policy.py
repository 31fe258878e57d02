"""Thresholds, rules and lists, and which of them wins."""

from typing import NamedTuple

import numpy as np

from stream_app.batch.columns import Columns
from stream_app.model import Model

SCORE = "score"
DECISIONS = ("approve", "review", "decline")
APPROVE, REVIEW, DECLINE = range(3)

# The strongest action that applies to a row decides it.
_DECISION_OF = {"approve": APPROVE, "review": REVIEW, "decline": DECLINE, "allow": APPROVE, "block": DECLINE}
_STRENGTH = {action: strength for strength, action in enumerate(_DECISION_OF)}
_BY_STRENGTH = np.array(list(_DECISION_OF.values()))


class Verdicts(NamedTuple):
    decisions: np.ndarray  # indices into DECISIONS
    fired: dict[str, np.ndarray]  # for each rule and list, the rows that it matched


class Policy:
    def __init__(self, model: Model) -> None:
        self.conditions = model.spec.decisions.conditions(model.spec)
        review, decline = (np.inf if threshold is None else threshold for threshold in model.thresholds)
        self._thresholds = np.array([min(review, decline), decline])

    def decide(self, scored: Columns) -> Verdicts:
        """A condition on a missing value is not met, as in SQL. Ignore the verdict on a row with no score."""
        scores: np.ndarray = scored[SCORE]
        strength = self._thresholds.searchsorted(scores, "right")
        fired = {}
        for name, action, expression in self.conditions:
            fired[name] = expression.evaluate(scored) == 1
            np.maximum(strength, _STRENGTH[action], out=strength, where=fired[name])
        return Verdicts(_BY_STRENGTH.take(strength), fired)
