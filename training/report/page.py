"""Laying the metrics out as a page. Everything on it comes from `metrics.json`."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

FOLD_KINDS = {
    "time_ordered": "Time-ordered folds",
    "shuffled": "Shuffled folds (known accounts)",
    "unseen_accounts": "Group folds (unseen accounts)",
    "without_suspects": "Time-ordered, without the suspects",
}


def figure(value: float | None, layout: str = ".3f") -> str:
    return "n/a" if value is None else format(value, layout)


def alert_point(part: dict[str, Any]) -> dict[str, Any]:
    """The figures of all alerts. A fixed decline threshold may lie below the review threshold."""
    return min(part["decisions"].values(), key=lambda point: point["threshold"], default={})


def render(metrics: dict[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = figure
    return environment.get_template("page.html").render(
        metrics,
        shown=metrics["test"] or metrics["validation"],
        shown_name="test" if metrics["test"] else "validation",
        alerts=alert_point(metrics["test"] or metrics["validation"]),
        fold_kinds=FOLD_KINDS,
    )
