"""What a fitted model relies on, and how much the choice of folds flatters it."""

import numpy as np

from hitherto.training.audit.findings import Finding
from hitherto.training.dataset import ACCOUNT, SCORE, thin
from hitherto.training.evaluation.folds import Fitted, Fold
from hitherto.training.evaluation.measures import average_precision
from hitherto.training.evaluation.splits import Split, usable
from hitherto.training.pipeline import Recipe
from stream_app.batch.columns import LABEL, Columns, length, take

TOO_GOOD = 0.95
PARTS = 3
IMPORTANCE_ROWS = 10_000


def importances(recipe: Recipe, folds: list[Fold]) -> dict[str, float]:
    """The PR-AUC lost on validation rows when one input is shuffled, largest first."""
    section = recipe.spec.model
    random = np.random.default_rng(section.seed)
    losses = dict.fromkeys(section.inputs, 0.0)
    for fold in folds:
        rows = thin(fold.scored, IMPORTANCE_ROWS, section.seed)
        intact, order = average_precision(rows), random.permutation(length(rows))
        for name in section.inputs:
            shuffled = fold.model.score(rows | {name: rows[name][order]})
            losses[name] += (intact - average_precision(shuffled)) / len(folds)
    return dict(sorted(losses.items(), key=lambda item: -item[1]))


def flattery(recipe: Recipe, rows: Columns, folds: list[Fold]) -> dict[str, float | None]:
    """PR-AUC on the same validation rows when folds are drawn by row, and by account, instead of by time."""
    by_row = np.random.default_rng([recipe.spec.model.seed, PARTS]).random(length(rows))
    results = {"shuffled": _crossed(recipe, rows, folds, by_row), "unseen_accounts": None}
    if ACCOUNT in rows:
        by_account = np.where(np.isnan(rows[ACCOUNT]), by_row, rows[ACCOUNT])
        results["unseen_accounts"] = _crossed(recipe, rows, folds, by_account)
    return results


def _crossed(recipe: Recipe, rows: Columns, folds: list[Fold], draws: np.ndarray) -> float | None:
    parts, scores = (draws * PARTS).astype(int), np.zeros(length(rows))
    for part in range(PARTS):
        split = Split(parts != part, parts == part)
        if not usable(split, rows[LABEL]):
            return None
        scores[split.judge] = Fitted(recipe, take(rows, split.fit)).score(take(rows, split.judge))[SCORE]
    scored = rows | {SCORE: scores}
    return float(np.mean([average_precision(take(scored, fold.split.judge)) for fold in folds]))


def check(pr_auc: float, losses: dict[str, float], unseen_accounts: float | None) -> list[Finding]:
    findings = []
    names, ranked = list(losses), list(losses.values())
    leading = tuple(name for name in names[:3] if losses[name] >= ranked[0] / 4) or tuple(names[:1])
    if pr_auc >= TOO_GOOD:
        message = f"PR-AUC of {pr_auc:.3f} on time folds is too good to be true, and rests most on these"
        findings.append(Finding("warning", "too_good", leading, message))
    if len(names) > 2 and pr_auc >= 0.5 and ranked[0] >= 0.75 * pr_auc and ranked[1] <= ranked[0] / 5:
        message = (
            f"dominates the model: shuffling it takes {ranked[0]:.2f} from a PR-AUC of {pr_auc:.2f}, "
            f"and the next input only {ranked[1]:.2f}"
        )
        findings.append(Finding("warning", "dominates", (names[0],), message))
    if unseen_accounts is not None and unseen_accounts < min(pr_auc / 2, pr_auc - 0.2):
        message = (
            f"the model recognises accounts: PR-AUC falls from {pr_auc:.2f} to {unseen_accounts:.2f} "
            "on accounts that it was not fitted on"
        )
        findings.append(Finding("warning", "memorises_accounts", leading, message))
    return findings
