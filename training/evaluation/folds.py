"""Fitting on some rows of a weighted sample and scoring the others."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterGrid, ParameterSampler

from hitherto.training.dataset import SCORE, weights_of
from hitherto.training.evaluation.measures import average_precision
from hitherto.training.evaluation.splits import Split
from hitherto.training.pipeline import Recipe, configure
from hitherto.training.progress import progress
from stream_app.batch.columns import LABEL, Columns, take
from stream_app.errors import SpecError
from stream_app.model.compiler import compile_pipeline

SEARCH_SPACES: dict[type, dict[str, list[float]]] = {
    HistGradientBoostingClassifier: {
        "learning_rate": [0.05, 0.1, 0.2],
        "max_iter": [100, 200],
        "max_leaf_nodes": [4, 8, 16, 31],
        "l2_regularization": [1.0, 10.0, 30.0],
        "min_samples_leaf": [10, 20, 100],
    },
    LogisticRegression: {"C": [0.003, 0.01, 0.03, 0.1, 0.3, 3.0, 10.0]},
}


class Fitted:
    """A pipeline fitted on a sample. Its scores are corrected to the fraud rate of the whole."""

    def __init__(self, recipe: Recipe, rows: Columns) -> None:
        self._predictor = compile_pipeline(recipe.spec, recipe.fit(rows), take(rows, slice(0, 200)))
        weights, is_fraud = weights_of(rows), rows[LABEL] == 1
        self._odds = weights[is_fraud][0] / weights[~is_fraud][0]

    def score(self, rows: Columns) -> Columns:
        raw = self._predictor.predict(rows)
        return rows | {SCORE: raw * self._odds / (raw * self._odds + 1 - raw)}


@dataclass(frozen=True)
class Fold:
    split: Split
    model: Fitted
    scored: Columns


def run_folds(recipe: Recipe, rows: Columns, splits: list[Split]) -> list[Fold]:
    models = [Fitted(recipe, take(rows, split.fit)) for split in splits]
    return [
        Fold(split, model, model.score(take(rows, split.judge)))
        for split, model in zip(splits, models, strict=True)
    ]


def mean_precision(folds: list[Fold]) -> float:
    return float(np.mean([average_precision(fold.scored) for fold in folds]))


def search(recipe: Recipe, rows: Columns, splits: list[Split]) -> tuple[Recipe, list[dict[str, object]]]:
    """The best of the given settings and of `model.search` others, and how each did on the time folds."""
    section = recipe.spec.model
    if not section.search:
        return recipe, []
    space = section.search_space or SEARCH_SPACES.get(type(recipe.classifier))
    if not space:
        raise SpecError("model.search_space: list the settings to try for this estimator")
    count = min(section.search, len(ParameterGrid(space)))
    candidates: list[dict[str, object]] = [{}, *ParameterSampler(space, count, random_state=section.seed)]
    recipes = [
        replace(recipe, classifier=configure(recipe.classifier, params, "model.search_space"))
        for params in candidates
    ]
    results = []
    with progress("Searching", total=len(recipes)) as advance:
        for candidate in recipes:
            results.append(mean_precision(run_folds(candidate, rows, splits)))
            advance(1)
    trials = [
        {"params": params, "pr_auc": result} for params, result in zip(candidates, results, strict=True)
    ]
    return recipes[int(np.argmax(results))], trials
