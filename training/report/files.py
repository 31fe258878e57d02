"""What an evaluation leaves in the model folder."""

import json
from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np

from hitherto.training.dataset import AMOUNT, SCORE, WEIGHT
from hitherto.training.report.page import alert_point, render
from stream_app.batch.columns import LABEL, Columns

METRICS, PAGE, SCORES = "metrics.json", "report.html", "evaluation.npz"
NO_ALERTS = "No threshold meets [decisions] on the validation rows, so no score raises an alert."


def report_files(model_id: str, metrics: dict[str, Any]) -> dict[str, bytes]:
    named = metrics | {"model": model_id}
    return {METRICS: json.dumps(named, indent=2, allow_nan=False).encode(), PAGE: render(named).encode()}


def headline(tested: dict[str, Any] | None) -> dict[str, Any]:
    """What travels in the model's manifest, for `monitor` to compare live traffic with."""
    figures = tested | alert_point(tested) if tested else {}
    return {name: figures.get(name) for name in ("pr_auc", "roc_auc", "precision", "recall", "alert_rate")}


def pack_scores(parts: Mapping[str, Columns]) -> dict[str, bytes]:
    """Enough of the scored rows to measure any other threshold on them."""
    arrays: dict[str, Any] = {
        f"{part}/{name}": np.where(rows[LABEL], rows[name], 0) if name == AMOUNT else rows[name]
        for part, rows in parts.items()
        for name in (SCORE, LABEL, WEIGHT, AMOUNT)
        if name in rows
    }
    np.savez_compressed(packed := BytesIO(), **arrays)
    return {SCORES: packed.getvalue()}


def unpack_scores(packed: bytes, part: str) -> Columns:
    with np.load(BytesIO(packed)) as arrays:
        return {key.removeprefix(f"{part}/"): arrays[key] for key in arrays if key.startswith(f"{part}/")}
