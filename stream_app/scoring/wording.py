"""A model's input in words, with its value and the usual one."""

import math
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from stream_app.model import Model
from stream_app.model.drift import Distribution
from stream_app.spec import FRAUDS, Spec
from stream_app.spec.expressions.syntax import Call, Name, parse
from stream_app.spec.sections import TEXT_KINDS, Feature

_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_MEASURES = {
    "count": "{events} {scope}",
    "sum": "total {of} of {events} {scope}",
    "mean": "mean {of} of {events} {scope}",
    "std": "spread in the {of} of {events} {scope}",
    "min": "lowest {of} of {events} {scope}",
    "max": "highest {of} of {events} {scope}",
    "last": "{of} of the latest {event} {scope}",
    "distinct": "different values of {of} in {events} {scope}",
    "seen": "{events} with this {of} {scope}",
    "since_last": "time since the latest {event} {scope}",
    "since_first": "time since the first {event} {scope}",
}
_COUNTED, _ELAPSED, _COMPUTED = ("count", "seen"), ("since_last", "since_first"), ("mean", "std")
_LONGEST_TEXT = 80


def in_words(model: Model, name: str, value: Any) -> str:
    """Such as "6 transactions for this card in the last 2 hours; usually 0 to 1"."""
    spec, feature = model.spec, model.spec.history.get(name)
    shown = _shown(spec, name, value)
    if feature and feature.agg in _COUNTED and value is not None and name not in spec.descriptions:
        said = f"{shown} {_history(spec, feature, one=value == 1)}"
    else:
        said = f"{meaning(spec, name)}: {shown}"
    usual = _usual(spec, name, model.profile.distributions[name])
    return f"{said}; usually {usual}" if usual else said


def meaning(spec: Spec, name: str) -> str:
    """The spec's description, or else one made from the definition."""
    if name in spec.descriptions:
        return spec.descriptions[name]
    if name in spec.history:
        return _history(spec, spec.history[name])
    match parse(spec.derived[name]) if name in spec.derived else None:
        case Call("/", (Name(above), Name(below))) if not {above, below} <= spec.derived.keys():
            return f"{meaning(spec, above)} over {meaning(spec, below)}"
    return re.sub(r"_id$", "", name, flags=re.IGNORECASE).replace("_", " ")


def _history(spec: Spec, feature: Feature, one: bool = False) -> str:
    plural = "fraud reports" if feature.stream == FRAUDS else feature.stream.replace("_", " ")
    plural = spec.descriptions.get(feature.stream, plural if plural.endswith("s") else f"{plural} events")
    singular = re.sub(r"(?<!s)s$", "", re.sub(r"ies$", "y", plural))
    keys = (
        f"for this {meaning(spec, by)}"
        if by == match
        else f"whose {meaning(spec, by)} is this {meaning(spec, match)}"
        for by, match in zip(feature.key, feature.lookup, strict=True)
    )
    scope = [" and ".join(keys), _period(feature)]
    if feature.agg == "count" and feature.of:
        scope.append(f"with any {meaning(spec, feature.of)}")
    if feature.where:
        scope.append(f"({' '.join(feature.where.split())})")
    return _MEASURES[feature.agg].format(
        events=singular if one else plural,
        event=singular,
        of=feature.of and meaning(spec, feature.of),
        scope=" ".join(filter(None, scope)),
    )


def _period(feature: Feature) -> str:
    until = f"up to {_length(feature.lag.us / 1e6)} ago" if feature.lag.us else ""
    if feature.window is None:
        return until
    length = _length(feature.window.us / 1e6).removeprefix("1 ")
    return f"in the {length} {until}" if until else f"in the last {length}"


def _length(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if abs(seconds) >= size), "second")
    count = _brief(seconds / _UNITS[unit])
    return f"{count} {unit}" if count == "1" else f"{count} {unit}s"


def _shown(spec: Spec, name: str, value: Any) -> str:
    """Only what was computed by a division is rounded."""
    kind, aggregation = spec.kinds[name], spec.history[name].agg if name in spec.history else None
    if value is None:
        return "missing"
    if kind in TEXT_KINDS:
        return value if len(value) <= _LONGEST_TEXT else f"{value[:_LONGEST_TEXT]}..."
    if kind == "bool":
        return "yes" if value else "no"
    if kind == "time":
        return _time(value)
    if aggregation in _ELAPSED:
        return _length(value)
    return _brief(value) if name in spec.derived or aggregation in _COMPUTED else f"{value + 0.0:,.15g}"


def _brief(number: float) -> str:
    return f"{number:,.0f}" if 100 <= abs(number) < 1e15 else f"{number + 0.0:.3g}"


def _time(microseconds: float) -> str:
    try:
        return (
            f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds):%Y-%m-%d %H:%M:%S} UTC"
        )
    except OverflowError:
        return "out of range"


def _usual(spec: Spec, name: str, trained: Distribution) -> str | None:
    """What most training rows had: of a number, from its first decile to its last."""
    kind, edges = spec.kinds[name], trained.edges
    if trained.present < 0.5:
        return "missing"
    if kind == "category" and trained.values and trained.counts[0] > sum(trained.counts) / 2:
        return _shown(spec, name, trained.values[0])
    if kind == "time" or not edges:
        return None
    # A value that fills a decile has a range of its own, which begins just below it.
    first = edges[1] if edges[1:2] == [math.nextafter(edges[0], math.inf)] else edges[0]
    low, high = _shown(spec, name, first), _shown(spec, name, edges[-1])
    return low if low == high else None if kind == "bool" else f"{low} to {high}"
