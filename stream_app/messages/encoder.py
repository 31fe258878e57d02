"""The messages that Hitherto writes: scores, rejects, and input events for `send`."""

from base64 import b64encode
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from stream_app.batch.columns import (
    ASSUMED,
    AT,
    GENUINE,
    LABEL,
    LATE,
    OFFSET,
    PARTITION,
    TIME,
    UNTIMED,
    Columns,
    blank,
    length,
)
from stream_app.batch.packed import Packed
from stream_app.messages.template import Gap, Template
from stream_app.spec import FRAUDS, TEXT_KINDS, TRANSACTIONS, Role, Spec
from stream_app.values.events import ADDRESSEE, EventReader

MAX_OUTCOME_BYTES = 900_000

_encode = msgspec.json.Encoder().encode
_COUNTS = ("count", "distinct", "seen")
_ADDED = {"decision": "category", "reasons": "json", "shadow_score": "number", "shadow_decision": "category"}


class Source(msgspec.Struct, frozen=True, gc=False):
    """The input record of a score or reject. The topic is given unless it was read as a transaction.

    So is the stream, where several share that topic.
    """

    partition: int
    offset: int
    topic: str | None = None
    stream: str | None = None


class Heading(msgspec.Struct, gc=False):
    """What is common to scores and rejects. Only a reject has a cause."""

    source: Source
    cause: str | None = None


def encode_scores(spec: Spec, model_id: str, scored: Columns) -> Packed:
    """One score message for each row that the scorer returned."""
    added = tuple(filter(scored.__contains__, _ADDED))
    return _score_template(spec, model_id, added, OFFSET in scored).fill(scored)


def encode_events(spec: Spec, stream: str, batch: Columns) -> list[bytes]:
    """Input messages that decode to the same bits as these events. Only a withdrawal holds the label."""
    if spec.stream[stream].role is Role.FOLLOW_UP:
        absent = {n: blank(length(batch), f.kind in TEXT_KINDS) for n, f in spec.schema(stream).items()}
        untimed = (batch[AT] == UNTIMED) | (batch.get(ASSUMED, 0) == 1)
        batch = absent | batch | {AT: np.where(untimed, np.nan, batch[AT])}
    if withdraws := stream == FRAUDS and GENUINE in batch:
        batch[LABEL] = 1 - batch[GENUINE]
    return list(_event_template(spec, stream, withdraws).fill(batch))


def encode_reject(
    reason: str,
    payload: bytes | None,
    partition: int | None,
    offset: int | None,
    topic: str | None = None,
    cause: str | None = None,
    limit: int = MAX_OUTCOME_BYTES,
    stream: str | None = None,
) -> bytes:
    """A reject with the original payload: as text, or in Base64 where text cannot hold it."""
    source = {"partition": partition, "offset": offset} | ({"topic": topic} if topic else {})
    source |= {"stream": stream} if stream else {}
    message: dict[str, Any] = {"reason": reason[:2000], "cause": cause, "source": source, "payload": None}
    if payload is None:
        return _encode(message)
    text = payload.decode(errors="replace")
    if text.encode() == payload and len(encoded := _encode(message | {"payload": text})) <= limit:
        return encoded
    room = (limit - len(_encode(message)) - 100) // 4 * 3
    message["payload_base64"] = b64encode(payload[:room]).decode()
    return _encode(message | ({"truncated": True} if len(payload) > room else {}))


def refusal_reason(spec: Spec, stream: str, cause: str) -> str:
    """Why the engine left an event out."""
    declared, events = spec.stream[stream], spec.events
    return (
        f"{declared.id}: "
        + {
            "duplicate": "expected a new id, got a repeat",
            "superseded": "expected the latest follow-up for this id, and a newer one has been counted",
            "unknown_id": f"expected the id of a transaction of the last {events.keep} (events.keep)",
        }[cause]
    )


def passing_reason(spec: Spec) -> str:
    """For a caller who waits for the score of a record that is no transaction."""
    where = spec.stream[TRANSACTIONS].selection.where
    return "expected a transaction" + (
        f", for which {where}" if where else ", and not another kind of change"
    )


@lru_cache(maxsize=16)
def _score_template(spec: Spec, model_id: str, added: tuple[str, ...], from_kafka: bool) -> Template:
    """Its `features` are the fields that the model reads, and every feature."""
    names = [*(name for name in spec.model.inputs if name in spec.fields), *spec.features]
    counts = {name: "count" for name, f in spec.history.items() if f.agg in _COUNTS and f.default is None}
    source = {"partition": Gap(PARTITION, "count"), "offset": Gap(OFFSET, "count")}
    return Template(
        {
            "id": Gap(spec.events.id, "id") if spec.events.id else None,
            "score": Gap("score", "number"),
            **{name: Gap(name, _ADDED[name]) for name in added},
            "model": model_id,
            "source": source if from_kafka else None,
            LATE: Gap(LATE, "bool"),
            "features": {name: Gap(name, counts.get(name, spec.kinds[name])) for name in names},
        }
    )


@lru_cache(maxsize=16)
def _event_template(spec: Spec, stream: str, withdraws: bool) -> Template:
    declared, reader = spec.stream[stream], EventReader(spec, stream)
    key_for, schema, time = reader.names.key_for, declared.fields, spec.time_of(stream)
    message: dict[str, Any] = {key_for(name): Gap(name, field.kind) for name, field in schema.items()}
    if TIME in reader.rules and (len(time.fields) > 1 or time.fields[0] not in schema):
        message[key_for(" ".join(time.fields))] = Gap(TIME, "time")
    if declared.role is Role.FOLLOW_UP and declared.time:
        message[key_for(" ".join(declared.time.fields))] = Gap(AT, "time")
    if withdraws:
        message[key_for(str(spec.events.label))] = Gap(LABEL, "bool")
    return Template(message | ({ADDRESSEE: stream} if declared.where else {}))
