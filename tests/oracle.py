"""The definition of every history feature, by brute force. It shares no code with the engine.

An event is a dict of its fields, `_at` (microseconds) and optionally `_stream` (an index into spec.streams).
`where` is evaluated by SQLite.
"""

import math
import sqlite3
import statistics
from collections import defaultdict


def accepted(spec, events):
    """The events without repeated ids."""
    ids = defaultdict(dict)
    counts = defaultdict(int)
    for event in events:
        stream = event.get("_stream", 0)
        if spec.events.id and stream < 2:
            previous = ids[stream].get(event[spec.events.id])
            if previous is not None and counts[stream] - previous <= spec.events.repeat_horizon:
                continue
            ids[stream][event[spec.events.id]] = counts[stream]
            counts[stream] += 1
        yield event


def features(spec, events):
    """For each accepted transaction, its history and reference features, as if nothing were forgotten."""
    database = sqlite3.connect(":memory:")
    declared = spec.joins | spec.history
    earlier = {name: defaultdict(list) for name in declared}
    rows = []
    for event in accepted(spec, events):
        stream = spec.streams[int(event.get("_stream", 0))]
        if stream == "transactions":
            rows.append(
                {
                    name: _value(feature, event, earlier[name], name in spec.joins)
                    for name, feature in declared.items()
                }
            )
        for name, feature in declared.items():
            if feature.stream == stream and _holds(database, feature.where, spec, event):
                earlier[name][tuple(event.get(field) for field in feature.key)].append(event)
    database.close()
    return rows


def _holds(database, where, spec, event):
    if where is None:
        return True
    row = ", ".join(f'? as "{name}"' for name in spec.fields)
    values = [event.get(name) for name in spec.fields]
    return database.execute(f"select count(*) from (select {row}) where {where}", values).fetchone()[0]


def _value(feature, event, earlier, is_reference):
    key = tuple(event.get(field) for field in feature.lookup)
    if None in key or (feature.agg == "seen" and event.get(feature.of) is None):
        return None
    now = event["_at"]
    end = now - feature.lag.us
    start = end - feature.window.us if feature.window else -math.inf
    seen = [
        other
        for other in earlier.get(key, ())
        if start <= other["_at"] <= end
        and not (feature.ties == "exclude" and other["_at"] == end)
        and (feature.of is None or is_reference or other.get(feature.of) is not None)
        and (feature.agg != "seen" or other[feature.of] == event[feature.of])
    ]
    seen.sort(key=lambda other: other["_at"])
    values = [other.get(feature.of) for other in seen]
    if len(seen) < (2 if feature.agg == "std" else 1):
        if feature.default is None and feature.agg in ("count", "sum", "distinct", "seen"):
            return 0
        return feature.default
    return {
        "count": lambda: len(seen),
        "seen": lambda: len(seen),
        "sum": lambda: math.fsum(values),
        "mean": lambda: statistics.fmean(values),
        "std": lambda: _deviation(values),
        "min": lambda: min(values),
        "max": lambda: max(values),
        "distinct": lambda: len(set(values)),
        "last": lambda: values[-1],
        "since_last": lambda: (now - seen[-1]["_at"]) / 1e6,
        "since_first": lambda: (now - seen[0]["_at"]) / 1e6,
    }[feature.agg]()


def _deviation(values):
    mean = statistics.fmean(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1))
