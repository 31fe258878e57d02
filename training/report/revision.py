"""A revised model's report: the evaluation of its source, at its own thresholds."""

import json
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from hitherto.training.evaluation.measures import operating_point
from hitherto.training.report.files import (
    METRICS,
    NO_ALERTS,
    PAGE,
    SCORES,
    headline,
    report_files,
    unpack_scores,
)
from hitherto.training.report.origin import spec_identity
from stream_app.errors import InputError
from stream_app.model import Model, Thresholds, read_manifest, revise_model
from stream_app.model.folder import other_files
from stream_app.spec import Spec

UNMEASURED = (
    "Thresholds marked n/a were not measured: the model that this one revises kept no scores. "
    "Train again for their figures."
)


def revise(
    source: Path, spec: Spec, path: Path, spec_name: str | None = None
) -> tuple[Model, dict[str, Any] | None]:
    """The revised model, and its metrics if the source has any."""
    manifest, files = read_manifest(source), other_files(source)
    files.pop(PAGE, None)
    if METRICS not in files:
        return revise_model(source, spec, path, lambda _: files, manifest.metrics | headline(None)), None
    thresholds = Thresholds(**manifest.thresholds).under(spec.decisions)
    try:
        metrics = _remeasured(json.loads(files[METRICS]), files.get(SCORES), thresholds)
    except ValueError, KeyError, TypeError, EOFError, BadZipFile, zlib.error:
        raise InputError(
            f"{METRICS} or {SCORES} of the model {source} is damaged; copy them again, or delete both"
        ) from None
    metrics |= {"revised_from": manifest.id, "spec": spec_identity(spec, spec_name)}
    figures = manifest.metrics | headline(metrics["test"])
    model = revise_model(source, spec, path, lambda id: files | report_files(id, metrics), figures)
    return model, metrics | {"model": model.id}


def _remeasured(metrics: dict[str, Any], scores: bytes | None, thresholds: Thresholds) -> dict[str, Any]:
    for name in "test", "validation":
        if part := metrics[name]:
            scored = scores and unpack_scores(scores, name)
            part["decisions"] = {
                decision: operating_point(scored, at, part["days"]) if scored else _listed(part, at)
                for decision, at in thresholds.set.items()
            }
    notes = [note for note in metrics["notes"] if note not in (NO_ALERTS, UNMEASURED)]
    if not thresholds.set:
        notes.append(NO_ALERTS)
    if any(point["alert_rate"] is None for point in metrics["validation"]["decisions"].values()):
        notes.append(UNMEASURED)
    return {"data": None} | metrics | {"notes": notes}


def _listed(part: dict[str, Any], threshold: float) -> dict[str, float | None]:
    """The figures that a report already has for a threshold, or else blank ones."""
    points = [*part["thresholds"], *part["decisions"].values()]
    blank = dict.fromkeys(points[0]) | {"threshold": threshold}
    return next((point for point in points if point["threshold"] == threshold), blank)
