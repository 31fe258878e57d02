"""Where each input comes from."""

from typing import Any

from stream_app.spec import FRAUDS, Spec


def lineage(spec: Spec) -> list[dict[str, Any]]:
    return [
        {
            "input": name,
            "definition": _definition(spec, name),
            "sources": [_source(spec, source) for source in sorted(spec.sources(name))],
        }
        for name in spec.model.inputs
    ]


def _definition(spec: Spec, name: str) -> str:
    if name in spec.derived:
        return spec.derived[name]
    if name in spec.joins:
        return f"from {spec.joins[name].stream}, as of the transaction"
    if name not in spec.history:
        return "as given"
    feature = spec.history[name]
    events = "fraud reports" if feature.stream == FRAUDS else feature.stream
    parts = [
        f"{feature.agg}({feature.of or ''}) over earlier {events} by {', '.join(feature.key)}",
        feature.match and f"matching {', '.join(feature.lookup)}",
        feature.window and f"window {feature.window}",
        feature.lag.us and f"lag {feature.lag}",
        feature.where and f"where {feature.where}",
    ]
    return ", ".join(str(part) for part in parts if part)


def _source(spec: Spec, name: str) -> dict[str, str | None]:
    declared = spec.lineage.get(name)
    if declared is None:
        return {"field": name, "written_by": None, "known": None}
    known = f"{declared.delay} after" if declared.delay else declared.known
    return {"field": name, "written_by": declared.written_by, "known": f"{known} the decision"}
