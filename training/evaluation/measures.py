"""What scored rows say about a model. Every figure honours the weights of a sample."""

from typing import Any

import numpy as np
import polars as pl

from hitherto.training.dataset import AMOUNT, DAY_US, SCORE, weights_of
from stream_app.batch.columns import LABEL, TIME, Columns
from stream_app.model import Thresholds
from stream_app.spec.decisions import Decisions

TABLE_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
SCORE_EDGES = np.array([0, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 1])
# A precision seen on fewer frauds than this is luck, and no ground for a threshold. In a sample, each
# genuine row stands for many, and it takes that many times more.
MIN_FRAUDS_FLAGGED = 10


class Ranking:
    """Totals of the rows at or above each distinct score, from the highest score down."""

    def __init__(self, scored: Columns) -> None:
        order = np.argsort(-scored[SCORE])
        scores, weights, labels = scored[SCORE][order], weights_of(scored)[order], scored[LABEL][order]
        ends = np.flatnonzero(np.diff(scores, append=-1))
        self._enough = MIN_FRAUDS_FLAGGED * weights.max()
        self.thresholds = scores[ends]
        self.alerts = np.cumsum(weights)[ends]
        self.caught = np.cumsum(weights * labels)[ends]
        self.precision = self.caught / self.alerts
        self.recall = self.caught / self.caught[-1]

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    @property
    def roc_auc(self) -> float:
        false = self.alerts - self.caught
        return float(np.trapezoid(np.r_[0, self.recall], np.r_[0, false / false[-1]]))

    def lowest(self, allowed: np.ndarray) -> float | None:
        return float(self.thresholds[allowed][-1]) if allowed.any() else None

    def at_precision(self, target: float) -> float | None:
        return self.lowest((self.precision >= target) & (self.caught >= self._enough))


def average_precision(scored: Columns) -> float:
    return Ranking(scored).average_precision


def days(scored: Columns) -> float:
    """The time that the rows span, with one more tick for the last of them."""
    times = np.unique(scored[TIME])
    return float(np.ptp(times) + np.median(np.diff(times))) / DAY_US if len(times) > 1 else 1.0


def daily_capacity(decisions: Decisions, scored: Columns) -> float:
    return decisions.review_capacity or decisions.review_rate * weights_of(scored).sum() / days(scored)


def choose_thresholds(decisions: Decisions, validation: Columns) -> Thresholds:
    """Alerts are reviews and declines together, so the review threshold is never the higher."""
    ranking = Ranking(validation)
    decline = ranking.at_precision(decisions.decline_precision)
    if decline is not None:
        # A strong model meets the target with room to spare, which must not be spent on likely genuine rows.
        decline = max(decline, min(0.5, decisions.decline_precision))
    if decisions.review_precision:
        review = ranking.at_precision(decisions.review_precision)
    else:
        review = ranking.lowest(ranking.alerts <= daily_capacity(decisions, validation) * days(validation))
    review = min((threshold for threshold in (review, decline) if threshold is not None), default=None)
    return Thresholds(review=review, decline=decline)


def measure(scored: Columns, decisions: Decisions, thresholds: Thresholds) -> dict[str, Any]:
    """Every figure of the report, for rows that hold both classes."""
    ranking, span = Ranking(scored), days(scored)
    steps = np.unique(np.searchsorted(ranking.recall, np.linspace(0, 1, 201)))
    return {
        "days": span,
        "pr_auc": ranking.average_precision,
        "roc_auc": ranking.roc_auc,
        "fraud_rate": float(ranking.precision[-1]),
        "brier": float(np.average((scored[SCORE] - scored[LABEL]) ** 2, weights=weights_of(scored))),
        "decisions": {name: operating_point(scored, at, span) for name, at in thresholds.set.items()},
        "thresholds": [operating_point(scored, at, span) for at in TABLE_THRESHOLDS],
        "daily_review": _daily_review(scored, max(round(daily_capacity(decisions, scored)), 1)),
        "score_bins": _score_bins(scored),
        "pr_curve": {
            "recall": ranking.recall[steps].tolist(),
            "precision": ranking.precision[steps].tolist(),
        },
    }


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def operating_point(scored: Columns, threshold: float, span_days: float) -> dict[str, float | None]:
    weights, flagged = weights_of(scored), scored[SCORE] >= threshold
    frauds = weights * scored[LABEL]
    alerts, caught = weights[flagged].sum(), frauds[flagged].sum()
    money = frauds * np.nan_to_num(np.abs(scored.get(AMOUNT, 0.0)))
    return {
        "threshold": threshold,
        "alert_rate": _share(alerts, weights.sum()),
        "alerts_per_day": _share(alerts, span_days),
        "precision": _share(caught, alerts),
        "recall": _share(caught, frauds.sum()),
        "money_caught": float(money[flagged].sum()) if AMOUNT in scored else None,
        "money_share": _share(money[flagged].sum(), money.sum()),
    }


def _daily_review(scored: Columns, capacity: int) -> dict[str, float | None]:
    """Reviewers take the `capacity` highest scores of each day (in UTC)."""
    frame = pl.DataFrame(
        {
            "day": scored[TIME] // DAY_US,
            "score": scored[SCORE],
            "n": weights_of(scored),
            "label": scored[LABEL],
        }
    ).sort("score", descending=True, maintain_order=True)
    room = capacity - (pl.col("n").cum_sum().over("day") - pl.col("n"))
    seen = frame.select(pl.min_horizontal(room.clip(0), "n")).to_series().to_numpy()
    labels = frame["label"].to_numpy()
    return {
        "capacity": capacity,
        "precision": _share(seen @ labels, seen.sum()),
        "recall": _share(seen @ labels, frame["n"].to_numpy() @ labels),
    }


def _score_bins(scored: Columns) -> list[dict[str, float | None]]:
    """The distribution of scores in each class, and the calibration: mean score against fraud rate."""
    weights = weights_of(scored)
    rows, frauds, expected = (
        np.histogram(scored[SCORE], SCORE_EDGES, weights=weights * factor)[0]
        for factor in (1, scored[LABEL], scored[SCORE])
    )
    return [
        {
            "up_to": float(edge),
            "genuine": round(n - hits),
            "frauds": round(hits),
            "mean_score": _share(total, round(n)),
            "fraud_rate": _share(round(hits), round(n)),
        }
        for edge, n, hits, total in zip(SCORE_EDGES[1:], rows, frauds, expected, strict=True)
    ]
