"""The one scorer behind `score`, the worker and the Python API: engine rows in, decisions out."""

from contextlib import suppress

import numpy as np

from stream_app.batch.columns import Columns, Text, length
from stream_app.errors import InputError
from stream_app.model import Model
from stream_app.model.isolation import isolate
from stream_app.scoring.policy import APPROVE, DECISIONS, SCORE, Policy
from stream_app.scoring.reasons import reasons_for
from stream_app.spec import Spec

DECISION, REASONS, ERROR = "decision", "reasons", "_error"
SHADOW_SCORE, SHADOW_DECISION = "shadow_score", "shadow_decision"
MAX_ERROR_LENGTH = 200

_UNDECIDED = len(DECISIONS)
_ROWS_PER_RETRY = 128
_FILE_BATCH = 30_000  # a longer batch is on its way to a frame, and a shorter one to messages


class Scorer:
    def __init__(self, model: Model, shadow: Model | None = None) -> None:
        self.model, self.shadow = model, shadow
        self.kinds = {SCORE: "number", DECISION: "category", REASONS: "text"}
        self._policy = Policy(model)
        self._shadow = ShadowScorer(shadow, model.spec) if shadow else None
        if shadow:
            self.kinds |= {SHADOW_SCORE: "number", SHADOW_DECISION: "category"}

    def score(self, rows: Columns) -> Columns:
        """The rows with a score, a decision and reasons, or with `_error` where the model failed."""
        count = length(rows)
        scores = np.full(count, np.nan)
        raised = isolate(self.model.predict, rows, scores)
        scored = rows | {SCORE: scores}
        verdicts = self._policy.decide(scored)

        failed = np.isnan(scores).nonzero()[0]
        errors = {row: _describe(raised.get(row)) for row in failed.tolist()}
        if errors:
            for column in verdicts.decisions, *verdicts.fired.values():
                column[failed] = APPROVE  # nothing to explain
        scored[REASONS] = _sparse_text(reasons_for(self.model, rows, verdicts), count)
        scored[DECISION] = _decision_text(verdicts.decisions, failed)
        scored[ERROR] = _sparse_text(errors, count)

        if self._shadow:
            outcomes = self._shadow.score(rows)
            scored[SHADOW_SCORE] = outcomes[:, 0].copy()
            failed = np.isnan(outcomes[:, 0]).nonzero()[0]
            scored[SHADOW_DECISION] = _decision_text(outcomes[:, 1].astype(np.int64), failed)
        return scored


class ShadowScorer:
    """A second model on the first one's history. It derives its own features and follows its own rules."""

    def __init__(self, model: Model, serving: Spec) -> None:
        self._model, self._policy = model, Policy(model)
        spec = model.spec
        read = [name for condition in self._policy.conditions for name in condition.expression.names]
        needed = spec.closure([*spec.model.inputs, *read])
        if differing := sorted(name for name in needed if not _same_source(name, spec, serving)):
            raise InputError(
                f"the shadow model {model.path} needs fields or history that the serving model does not "
                f"define in the same way: {', '.join(differing)}"
            )
        self._derivation = spec.derivation_of(needed)

    def score(self, rows: Columns) -> np.ndarray:
        """Scores and decisions. A shadow that fails often loses more rows, so that it costs little time."""
        count = length(rows)
        outcomes = np.full((count, 2), (np.nan, _UNDECIDED))
        with suppress(MemoryError):
            isolate(
                self._outcomes, rows, outcomes, calls=1 + 2 * count.bit_length() + count // _ROWS_PER_RETRY
            )
        return outcomes

    def _outcomes(self, rows: Columns) -> np.ndarray:
        own = self._derivation.add_to(dict(rows))
        own[SCORE] = self._model.predict(own)
        return np.column_stack([own[SCORE], self._policy.decide(own).decisions])


def _same_source(name: str, spec: Spec, serving: Spec) -> bool:
    if name in spec.fields:
        return name in serving.fields and serving.kinds[name] == spec.kinds[name]
    if feature := spec.prior_features.get(name):
        same = serving.history_definitions.get(name) == spec.history_definitions[name]
        return same and serving.prior_features[name].default == feature.default
    return True


def _describe(error: Exception | None) -> str:
    if error is None:
        return "the model gave no score: it cannot take a missing value in this row"
    first_line = str(error).partition("\n")[0]
    return f"the model raised {type(error).__name__}: {first_line}"[:MAX_ERROR_LENGTH]


def _decision_text(decisions: np.ndarray, failed: np.ndarray) -> Text:
    if len(failed):
        decisions[failed] = _UNDECIDED
    return _gather([*DECISIONS, None], decisions)


def _sparse_text(values: dict[int, str], count: int) -> Text:
    positions = np.zeros(count, dtype=np.int64)
    if values:
        positions[list(values)] = np.arange(1, len(values) + 1)
    return _gather([None, *values.values()], positions)


def _gather(choices: list[str | None], positions: np.ndarray) -> Text:
    if len(positions) < _FILE_BATCH:
        return Text(np.array(choices, object).take(positions).tolist())
    return Text(Text(choices).to_series())[positions]
