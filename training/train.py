"""From files to a model folder: replay, split, validate, audit, fit, test, save."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from hitherto.training.audit.findings import Finding
from hitherto.training.audit.run import Audit, examine, read, sample_of
from hitherto.training.dataset import DAY_US, MIN_PER_CLASS, SCORE, Moment, require_both_classes, summary
from hitherto.training.evaluation.folds import Fold, mean_precision, run_folds, search
from hitherto.training.evaluation.measures import Ranking, choose_thresholds, measure
from hitherto.training.evaluation.splits import hold_out, time_folds
from hitherto.training.files.conventions import Conventions
from hitherto.training.files.rejects import Rejects
from hitherto.training.pipeline import Recipe, default_classifier
from hitherto.training.progress import progress
from hitherto.training.recording import Sources, Streams
from hitherto.training.report.files import NO_ALERTS, headline, pack_scores, report_files
from hitherto.training.report.origin import data_names, spec_identity
from stream_app.batch.columns import LABEL, Columns, concat, length, take
from stream_app.errors import InputError
from stream_app.model import Model, check_destination, save_model
from stream_app.model.compiler import compile_pipeline
from stream_app.spec import Spec
from stream_app.spec.serving import unservable

METRICS_VERSION = 1
PROFILE_ROWS = 200_000


@dataclass(frozen=True)
class Training:
    model: Model
    metrics: dict[str, Any]
    audit: Audit

    @property
    def path(self) -> Path:
        return self.model.path

    @property
    def findings(self) -> list[Finding]:
        return self.audit.findings

    @property
    def leaks(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "leak"]


def train(
    sources: Sources,
    spec: Spec,
    out: str | Path,
    *,
    streams: Streams = None,
    since: Moment = None,
    until: Moment = None,
    holdout: float = 0.2,
    estimator: BaseEstimator | None = None,
    rejects: Rejects | None = None,
    spec_name: str | None = None,
    cluster: str | None = None,
) -> Training:
    """Write a model folder, whatever the audit finds: the caller decides what a finding means."""
    if not 0 <= holdout < 1:
        raise InputError(f"--holdout: expected a fraction from 0 to below 1, not {holdout}")
    recipe = Recipe.of(spec, estimator)
    check_destination(Path(out))
    conventions = Conventions()
    rows, unlabelled, lives = read(sources, spec, streams, since, until, rejects, conventions, cluster)
    identity, spec = spec_identity(spec, spec_name), conventions.applied_to(spec)
    data = data_names(sources, streams) | summary(spec, rows)

    # The test rows are set aside here, and not looked at again until everything is fitted.
    split = hold_out(spec, rows, holdout)
    gap = {"days": split.gap_us / DAY_US, "rows": int((~split.fit & ~split.judge).sum())}
    test = take(rows, split.judge)
    for name in rows:
        rows[name] = rows[name][split.fit]
    where = "the rows before the test period" + (
        f" and its gap of {gap['days']:.3g} days" if gap["days"] else ""
    )
    require_both_classes(rows[LABEL], where, "give more history, or a smaller --holdout")

    sample = sample_of(spec, rows)
    splits, notes = time_folds(spec, sample)
    notes = [*unservable(spec), *conventions.disagreements(), *notes]
    recipe, trials = search(recipe, sample, splits)
    with progress("Validating", total=None):
        folds = run_folds(recipe, sample, splits)
        baseline = run_folds(replace(recipe, classifier=default_classifier("logistic")), sample, splits)
    validation = concat(fold.scored for fold in folds)
    thresholds = choose_thresholds(spec.decisions, validation)
    audit = examine(recipe, sample, folds, lives)
    with progress("Fitting", total=None):
        pipeline = recipe.fit(rows)

    latest = test if length(test) else take(rows, slice(-PROFILE_ROWS, None))
    in_force = thresholds.under(spec.decisions)
    tested = None
    if 0 < test[LABEL].sum() < length(test):
        test[SCORE] = compile_pipeline(spec, pipeline, take(test, slice(0, 200))).predict(test)
        tested = summary(spec, test) | measure(test, spec.decisions, in_force)
    metrics: dict[str, Any] = {
        "version": METRICS_VERSION,
        "revised_from": None,
        "spec": identity,
        "data": data,
        "classifier": type(recipe.classifier).__name__,
        "notes": notes + _notes(validation, test) + [NO_ALERTS] * (not in_force.set),
        "fitted": summary(spec, rows),
        "unlabelled_rows": unlabelled,
        "gap": gap,
        "test": tested,
        "validation": summary(spec, validation) | measure(validation, spec.decisions, in_force),
        "time_folds": _fold_figures(spec, sample, folds) | {"logistic_pr_auc": mean_precision(baseline)},
        "search": trials,
        "audit": audit.as_json(),
    }
    scores = pack_scores({"validation": validation} | ({"test": test} if tested else {}))
    figures = headline(tested) | {"findings": [str(found) for found in audit.findings]}
    model = save_model(
        Path(out), spec, pipeline, thresholds, latest, lambda id: report_files(id, metrics) | scores, figures
    )
    return Training(model, metrics | {"model": model.id}, audit)


def _notes(validation: Columns, test: Columns) -> list[str]:
    notes, frauds = [], int(test[LABEL].sum())
    if length(test) and frauds in (0, length(test)):
        notes.append("The test rows are all of one class, so the figures are those of the validation rows.")
    elif length(test) and frauds < MIN_PER_CLASS:
        notes.append(f"The test rows hold only {frauds} frauds, so their figures are rough.")
    if Ranking(validation).roc_auc < 0.6:
        notes.append("The model is little better than chance: its inputs do not tell frauds apart.")
    return notes


def _fold_figures(spec: Spec, sample: Columns, folds: list[Fold]) -> dict[str, Any]:
    rankings = [Ranking(fold.scored) for fold in folds]
    precisions = [ranking.average_precision for ranking in rankings]
    return {
        "pr_auc": float(np.mean(precisions)),
        "pr_auc_std": float(np.std(precisions, ddof=1)) if len(folds) > 1 else None,
        "sample_rows": length(sample),
        "folds": [
            {
                "fitted": summary(spec, take(sample, fold.split.fit)),
                "validated": summary(spec, fold.scored),
                "pr_auc": ranking.average_precision,
                "roc_auc": ranking.roc_auc,
            }
            for fold, ranking in zip(folds, rankings, strict=True)
        ],
    }
