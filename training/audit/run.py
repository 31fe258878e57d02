"""All the checks, on one sample of the rows to be fitted."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from hitherto.training.audit import alone, reliance
from hitherto.training.audit.findings import Finding
from hitherto.training.audit.future import Lives
from hitherto.training.audit.lineage import lineage
from hitherto.training.dataset import Moment, collect, period, require_both_classes, require_trainable, thin
from hitherto.training.evaluation.folds import Fold, mean_precision, run_folds
from hitherto.training.evaluation.splits import time_folds
from hitherto.training.files.conventions import Conventions
from hitherto.training.files.rejects import Rejects
from hitherto.training.pipeline import Recipe
from hitherto.training.progress import progress
from hitherto.training.recording import Sources, Streams
from hitherto.training.replay import replay_into
from stream_app.batch.columns import LABEL, Columns, length
from stream_app.spec import Spec

MIN_SAMPLE = 40_000


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]
    accepted: list[Finding]
    pr_auc: dict[str, float | None]  # under each way of drawing folds, and without the suspects
    suspects: list[str]
    importances: dict[str, float]
    lineage: list[dict[str, Any]]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def read(
    sources: Sources,
    spec: Spec,
    streams: Streams,
    since: Moment,
    until: Moment,
    rejects: Rejects | None,
    conventions: Conventions | None = None,
    cluster: str | None = None,
) -> tuple[Columns, int, Lives]:
    """One replay gives the labelled rows, a count of the unlabelled, and whole lives of some accounts."""
    require_trainable(spec)
    start, end = period(spec, since, until)

    def consume(batches: Iterator[Columns]) -> tuple[Columns, int, Lives]:
        lives = Lives(spec)
        return *collect(lives.watch(batches), spec, start, end), lives

    rows, unlabelled, lives = replay_into(
        consume, sources, spec, streams, rejects=rejects, conventions=conventions, cluster=cluster
    )
    require_both_classes(rows[LABEL], "the chosen rows", "check the label column, or give more history")
    return rows, unlabelled, lives


def sample_of(spec: Spec, rows: Columns) -> Columns:
    """Small enough that a dozen fits on it cost less than one on every row."""
    return thin(rows, max(MIN_SAMPLE, length(rows) // 25), spec.model.seed)


def examine(recipe: Recipe, sample: Columns, folds: list[Fold], lives: Lives) -> Audit:
    spec = recipe.spec
    with progress("Auditing", total=4) as advance:
        found = alone.check(spec, sample) + lives.check()
        advance(1)
        losses = reliance.importances(recipe, folds)
        advance(1)
        timed, flattered = mean_precision(folds), reliance.flattery(recipe, sample, folds)
        advance(1)
        found += reliance.check(timed, losses, flattered["unseen_accounts"])
        found.sort(key=lambda finding: finding.level)
        suspects = [name for name in spec.model.inputs if any(name in finding.features for finding in found)]
        without = None
        if 0 < len(suspects) < len(spec.model.inputs):
            cleaned = replace(recipe, without=frozenset(suspects))
            without = mean_precision(run_folds(cleaned, sample, [fold.split for fold in folds]))
        advance(1)
    accepted = [finding for finding in found if _is_accepted(spec, finding)]
    return Audit(
        findings=[finding for finding in found if finding not in accepted],
        accepted=accepted,
        pr_auc={"time_ordered": timed, **flattered, "without_suspects": without},
        suspects=suspects,
        importances=losses,
        lineage=lineage(spec),
    )


def _is_accepted(spec: Spec, finding: Finding) -> bool:
    """A finding's first feature is the one that it is about; any others only read it or add to it."""
    return finding.features[0] in spec.audit.accept


def audit(
    sources: Sources,
    spec: Spec,
    *,
    streams: Streams = None,
    since: Moment = None,
    until: Moment = None,
    rejects: Rejects | None = None,
) -> Audit:
    """Look for leaks without making a model."""
    recipe = Recipe.of(spec)
    rows, _, lives = read(sources, spec, streams, since, until, rejects)
    sample = sample_of(spec, rows)
    splits, _ = time_folds(spec, sample)
    return examine(recipe, sample, run_folds(recipe, sample, splits), lives)
