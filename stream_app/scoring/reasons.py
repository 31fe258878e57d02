"""Why a transaction was stopped: the rules that fired, and the inputs that raised its score most."""

from typing import Any

import msgspec
import numpy as np

from stream_app.batch.columns import Columns, Text
from stream_app.model import Model
from stream_app.model.isolation import isolate
from stream_app.scoring.policy import APPROVE, Verdicts


class Contribution(msgspec.Struct, gc=False):
    name: str
    value: float | bool | str | None
    contribution: float


class Reasons(msgspec.Struct, gc=False):
    rules: list[str]
    features: list[Contribution]


def reasons_for(model: Model, rows: Columns, verdicts: Verdicts) -> dict[int, str]:
    """JSON by row number, for each review and decline, and for each approval that a list made."""
    found = {}
    alerts = (verdicts.decisions != APPROVE).nonzero()[0]
    if len(alerts):
        found = dict(zip(alerts.tolist(), _strongest(model, rows, alerts), strict=True))
    for name, fired in verdicts.fired.items():
        for row in fired.nonzero()[0].tolist():
            found.setdefault(row, Reasons([], [])).rules.append(name)
    return {row: msgspec.json.encode(reasons).decode() for row, reasons in found.items()}


def _strongest(model: Model, rows: Columns, alerts: np.ndarray) -> list[Reasons]:
    names, wanted = model.spec.model.inputs, model.spec.decisions.reasons
    if not wanted:
        return [Reasons([], []) for _ in alerts]
    inputs = {name: rows[name][alerts] for name in names}
    contributions = np.zeros((len(alerts), len(names)))
    isolate(lambda some: model.explain(some)[1], inputs, contributions)
    order = np.argsort(-contributions, axis=1, kind="stable")[:, :wanted]
    amounts = np.take_along_axis(contributions, order, axis=1).tolist()
    values = {n: _values(inputs[names[n]], model.spec.kinds[names[n]]) for n in np.unique(order).tolist()}
    return [
        Reasons([], [Contribution(names[n], values[n][row], x) for n, x in zip(*top, strict=True) if x > 0])
        for row, top in enumerate(zip(order.tolist(), amounts, strict=True))
    ]


def _values(column: Any, kind: str) -> list[Any]:
    if isinstance(column, Text):
        return column.to_list()
    return [None if x != x else bool(x) for x in column.tolist()] if kind == "bool" else column.tolist()
