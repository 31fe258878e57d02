"""The shop with richer history, and a check of a whole app by the oracle instead of the engine."""

import asyncio
import json
from collections import Counter
from datetime import datetime
from functools import cache
from math import inf
from types import SimpleNamespace

import numpy as np
import pytest

from stream_app.batch.columns import STREAM, Text, decode, length
from stream_app.control.verify import verify_app
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.reader import Reader
from stream_app.kafka.topics import Topics
from stream_app.model import model_frame
from stream_app.protocol import journal
from stream_app.protocol.layout import JOURNAL, open_layout
from stream_app.scoring.catalog import ModelCatalog
from tests import oracle, shop
from tests.kafka.workers import read_topic

SPEC = shop.SPEC.replace('label_delay = "2d"', 'label_delay = "2d"\nmax_delay = "2d"').replace(
    "[model]",
    """
[history.spent_1d]
by = "customer"
agg = "sum"
of = "amount"
window = "1d"

[history.merchant_payments]
by = "merchant"
agg = "count"

[history.merchant_customers_6h]
by = "merchant"
agg = "distinct"
of = "customer"
window = "6h"

[history.received_1d]
by = "merchant"
match = "customer"
agg = "sum"
of = "amount"
window = "1d"

[model]""",
)
EVERYTHING = (
    SPEC.replace("[events]", '[events]\nwait = "20s"\nwhere = "refund_of is null"')
    + """
[streams.logins]
time = "at"
id = "login"
fields = { customer = "id", ok = "bool" }

[followups.auth]
time = "answered_at"
fields = { result = "category" }

[history.failed_logins_1d]
stream = "logins"
by = "customer"
agg = "count"
window = "1d"
where = "not ok"

[history.largest_decline_1d]
stream = "auth"
by = "merchant"
agg = "max"
of = "amount"
window = "1d"
where = "result = 'declined'"

[history.stolen]
stream = "frauds"
by = "merchant"
agg = "sum"
of = "amount"

[history.gold_payments_1d]
by = "merchant"
agg = "count"
window = "1d"
where = "tier = 'gold'"
"""
)


@cache
def fitted(folder):
    """Two models with the same history in one folder, and two with other history outside it."""
    return SimpleNamespace(
        folder=folder / "models",
        first=shop.fit_model(folder / "models" / "first", SPEC),
        second=shop.fit_model(folder / "models" / "second", SPEC, thresholds=(0.1, 0.5), trees=5),
        everything=shop.fit_model(folder / "everything", EVERYTHING),
        other=shop.fit_model(folder / "other", SPEC.replace('"6h"', '"7h"'), trees=2),
    )


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return fitted(tmp_path_factory.getbasetemp() / "live-models")


def layout_of(address, app):
    return asyncio.run(open_layout(Cluster(address), Topics(app)))


def with_reader(layout, action):
    async def run():
        async with Reader(layout.cluster) as reader:
            return await action(reader)

    return asyncio.run(run())


def verified(address, app, *paths):
    return asyncio.run(verify_app(layout_of(address, app), ModelCatalog(paths)))


def journal_entries(layout):
    """Each entry with the offset that follows it."""

    async def read(reader):
        partition = layout.partition(JOURNAL)
        return [pair async for pair in journal.entries(reader, partition, await reader.start(partition))]

    return with_reader(layout, read)


def judge(address, app, model, is_valid):
    """Count outcomes that are lost, repeated or differing. Of the journal, only the order is believed."""
    layout, spec = layout_of(address, app), model.spec
    inputs = {
        (stream, record.partition, record.offset): record
        for stream, name in enumerate(spec.streams)
        for record in read_topic(address, layout.topics[name])
    }
    order = []
    for entry, _ in journal_entries(layout):
        if length(events := decode(entry.events)):
            read = ~np.isnan(
                events["_offset"]
            )  # the rest take something back, which the oracle works out itself
            columns = (events[name][read].astype(int).tolist() for name in (STREAM, "_partition", "_offset"))
            order += zip(*columns, strict=True)
    assert len(set(order)) == len(order), "the journal repeats a record"
    for partition in {source[:2] for source in order if not spec.can_withdraw(spec.streams[source[0]])}:
        offsets = [source[2] for source in order if source[:2] == partition]
        assert offsets == sorted(offsets), f"the journal reorders records of {partition}"

    events = [_event(spec, source[0], inputs[source].value) for source in order]
    counted = list(oracle.accepted(spec, events))
    assert len(counted) == len(events), (
        "a repeated id, or a follow-up that is unknown or out of date, was counted"
    )
    latest = {(event["_stream"], event.get("id", event.get("login"))): event["_at"] for event in counted}
    transactions = [source for source in order if source[0] == 0]
    expected = dict(zip(transactions, oracle.features(spec, events), strict=True))
    passed = {source for source, record in inputs.items() if b'"refund_of"' in (record.value or b"")}
    refused = inputs.keys() - set(order) - passed

    def has_cause(source):
        """It is a repeat, or out of date; or its payment never came, or came more than `wait` after it."""
        event = _event(spec, source[0], inputs[source].value)
        if (
            latest.get((source[0], event.get("id", event.get("login"))), -inf) >= event["_at"]
            and source[0] != 2
        ):
            return True
        waited_ms = paid_at.get(event.get("id"), inf) - inputs[source].timestamp
        return spec.can_withdraw(spec.streams[source[0]]) and waited_ms > spec.events.wait.us / 2000

    paid_at = {
        event["id"]: inputs[source].timestamp
        for source, event in zip(order, events, strict=True)
        if source[0] == 0
    }
    wrongly_refused = [source for source in refused if is_valid(inputs[source]) and not has_cause(source)]

    streams = {None: 0} | {layout.topics[name]: number for number, name in enumerate(spec.streams)}
    published = {}
    for role in "scores", "rejects":
        messages = [
            (record.key, json.loads(record.value)) for record in read_topic(address, layout.topics[role])
        ]
        published[role] = [
            ((streams[m["source"].get("topic")], m["source"]["partition"], m["source"]["offset"]), key, m)
            for key, m in messages
        ]
    scores, rejects = (Counter(source for source, _, _ in published[role]) for role in ("scores", "rejects"))
    due_scores, due_rejects = Counter(transactions), Counter(refused)

    messages = [message for _, _, message in published["scores"]]
    rows = {
        name: np.array([m["features"][name] for m in messages], float) for name in ("amount", "payments_1d")
    }
    rows["channel"] = Text.of([m["features"]["channel"] for m in messages])
    probabilities = model.pipeline.predict_proba(model_frame(spec, rows))[:, 1]
    differing = [
        source
        for (source, key, message), probability in zip(published["scores"], probabilities, strict=True)
        if source in expected
        and not (
            key == inputs[source].key
            and abs(message["score"] - probability) < 1e-12
            and _agrees(message, expected[source])
        )
    ]
    return {
        "inputs": len(inputs),
        "scores": scores.total(),
        "rejects": rejects.total(),
        "withdrawn": sum("_until" in event for event in counted),
        "late": sum(message["late"] for message in messages),
        "lost": (due_scores - scores).total() + (due_rejects - rejects).total() + len(wrongly_refused),
        "repeated": (scores - due_scores).total() + (rejects - due_rejects).total(),
        "differing": len(differing),
    }


def _event(spec, stream, payload):
    event = json.loads(payload)
    at = event[spec.stream[spec.streams[stream]].time.fields[0]]
    event |= {"_by_id": "at" not in event and "id" in event, "_genuine": event.get("fraud") is False or None}
    return event | {"_stream": stream, "_at": _microseconds(at), "_time": _microseconds(event.get("at", at))}


def _microseconds(text):
    return round(datetime.fromisoformat(text).timestamp() * 1e6)


def _agrees(message, expected):
    """A late event may lack a value, but never have a wrong one."""
    for name, value in expected.items():
        found = message["features"][name]
        value = None if value != value else value
        if isinstance(value, float) and found is not None:
            if abs(found - value) > 1e-9 * max(1, abs(value)):
                return False
        elif found != value and not (found is None and message["late"]):
            return False
    return True


def assert_same_as_file(messages, scored):
    """Score messages against the rows that `hitherto score` wrote. JSON floats read back to the same bits."""
    assert [message["score"] for message in messages] == scored["score"].to_list()
    for name in messages[0]["features"]:
        assert [message["features"][name] for message in messages] == scored[name].to_list(), name
