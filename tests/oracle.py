"""The definition of every history feature, by brute force. It shares no code with the engine.

An event is a dict of its fields, `_at` (microseconds) and optionally `_stream` (an index into spec.streams).
A follow-up with `_by_id` has only the id and its own fields, and its `_at` may be None. A report may be
`_genuine`. `where` is evaluated by SQLite.
"""

import math
import sqlite3
import statistics
from collections import defaultdict


def accepted(spec, events):
    """The events that count, in order, with each follow-up joined. A replaced one gains `_until` later on."""
    numbers, counts = defaultdict(dict), defaultdict(int)
    transactions, waiting, standing = {}, defaultdict(list), {}

    def followed(event, transaction):
        stream = spec.stream[spec.streams[event["_stream"]]]
        if event.get("_by_id"):
            time, known = transaction.get("_time", transaction["_at"]), event["_at"]
            if known is not None and known - time > spec.events.keep.us:
                return
            at = max(time + stream.delay.us if known is None else known, time + 1)
            event = event | {name: transaction.get(name) for name in spec.fields} | {"_at": at}
        own = ["_genuine"] if stream.name == "frauds" else list(stream.fields)
        if old := standing.get(key := (stream.name, event[stream.id])):
            same = all(event.get(name) == old.get(name) for name in ["_at", *own])
            if same or event["_at"] < old["_at"]:
                return
            old["_until"] = event["_at"]
        standing[key] = event = dict(event)
        yield event

    for event in events:
        stream = spec.stream[spec.streams[number := int(event.get("_stream", 0))]]
        name = event.get(stream.id)
        if stream.id and stream.role.name == "FOLLOW_UP":
            if event.get("_by_id") and name not in transactions:
                waiting[name].append(event)
                continue
            transactions.setdefault(name, event)
            yield from followed(event, transactions[name])
        else:
            if stream.id:
                previous = numbers[number].get(name)
                if previous is not None and counts[number] - previous <= spec.events.repeat_horizon:
                    continue
                numbers[number][name] = counts[number]
                counts[number] += 1
            yield event
            if number:
                continue
            transactions[name] = event
        for early in waiting.pop(name, ()):
            yield from followed(early, transactions[name])


def features(spec, events):
    """For each accepted transaction, its history and reference features, as if nothing were forgotten."""
    database = sqlite3.connect(":memory:")
    declared = spec.joins | spec.history
    earlier = {name: defaultdict(list) for name in declared}
    rows = []
    for event in accepted(spec, events):
        stream, values = spec.streams[int(event.get("_stream", 0))], event
        if stream not in spec.reference:
            values = event | {
                name: _value(join, event, earlier[name], True) for name, join in spec.joins.items()
            }
        if stream == "transactions":
            row = {
                name: _value(feature, values, earlier[name], False) for name, feature in spec.history.items()
            }
            rows.append({name: values[name] for name in spec.joins} | row)
        for name, feature in declared.items():
            if (
                feature.stream == stream
                and not event.get("_genuine")
                and _holds(database, feature.where, spec, values)
            ):
                earlier[name][tuple(values.get(field) for field in feature.key)].append((values, event))
    database.close()
    return rows


def _holds(database, where, spec, event):
    if where is None:
        return True
    names = [*spec.fields, *spec.joins, *spec.other_kinds]
    row = ", ".join(f'? as "{name}"' for name in names)
    query = f"select count(*) from (select {row}) where {where}"
    return database.execute(query, [event.get(name) for name in names]).fetchone()[0]


def _value(feature, event, earlier, is_reference):
    key = tuple(event.get(field) for field in feature.lookup)
    if None in key or (feature.agg == "seen" and event.get(feature.of) is None):
        return None
    now = event["_at"]
    end = now - feature.lag.us
    start = end - feature.window.us if feature.window else -math.inf
    seen = [
        other
        for other, original in earlier.get(key, ())
        if start <= other["_at"] <= end
        and now < original.get("_until", math.inf)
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
