"""The messages that Hitherto writes: scores, rejects, and input events for `send`."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_app.columns import AT, LATE, TIME, Column, Columns, Text
from stream_app.messages.fields import FEW
from stream_app.messages.layout import Layout, struct_type
from stream_app.messages.template import GAP, Template
from stream_app.messages.times import format_times
from stream_app.packed import Packed
from stream_app.spec import FRAUDS, REPORTED_AT, TEXT_KINDS, Spec

MAX_REJECT_BYTES = 900_000

_encode = msgspec.json.Encoder().encode
_BOOLS = np.array([False, True, None])
_WHOLE = {"bool": bool, "count": int}
_COUNTS = ("count", "distinct", "seen")
_ADDED = {"decision": "category", "reasons": "json", "shadow_score": "number", "shadow_decision": "category"}


def encode_scores(
    spec: Spec,
    model_id: str,
    scored: Columns,
    partitions: Sequence[int] | np.ndarray | None = None,
    offsets: Sequence[int] | np.ndarray | None = None,
) -> Packed:
    """One score message for each row that the scorer returned. Floats read back to the same bits."""
    located = partitions is not None and offsets is not None
    form = _score_form(spec, model_id, tuple(filter(scored.__contains__, _ADDED)), located)
    cells = np.concatenate([scored[name] for name in form.numbers]).tolist()
    for name, kind in form.others:
        cells += _plain(scored[name], kind)
    if located:
        cells += np.array([partitions, offsets], np.int64).ravel().tolist()
    return form.template.fill(cells, np.array([scored[name] for name in form.flags]))


def encode_events(spec: Spec, stream: str, batch: Columns) -> list[bytes]:
    """Input messages that decode to the same bits as these events. They never hold the label."""
    key_for = Layout(spec).key_for
    schema, time = spec.schema(stream), spec.time_of(stream)
    message = {key_for([name]): _plain(batch[name], field.kind) for name, field in schema.items()}
    if len(time.fields) > 1 or time.fields[0] not in schema:
        message[key_for(time.fields)] = format_times(batch[TIME])
    if stream == FRAUDS:
        message[key_for([REPORTED_AT])] = format_times(batch[AT])
    record = struct_type([f"f{number}" for number in range(len(message))], list(message))
    return list(map(_encode, map(record, *message.values())))


def encode_reject(
    reason: str,
    payload: bytes | None,
    partition: int | None,
    offset: int | None,
    topic: str | None = None,
    cause: str | None = None,
) -> bytes:
    """A reject with the original payload: as text, or in Base64 where text cannot hold it."""
    source = {"partition": partition, "offset": offset} | ({"topic": topic} if topic else {})
    message: dict[str, Any] = {"reason": reason[:2000], "cause": cause, "source": source, "payload": None}
    if payload is None:
        return _encode(message)
    text = payload.decode(errors="replace")
    if text.encode() == payload and len(encoded := _encode(message | {"payload": text})) <= MAX_REJECT_BYTES:
        return encoded
    room = (MAX_REJECT_BYTES - len(_encode(message)) - 100) // 4 * 3
    message["payload_base64"] = b64encode(payload[:room]).decode()
    return _encode(message | ({"truncated": True} if len(payload) > room else {}))


def original_payload(reject: bytes) -> bytes | None:
    """The record that a reject was written for."""
    message = msgspec.json.decode(reject)
    if "payload_base64" in message:
        return b64decode(message["payload_base64"])
    return None if message["payload"] is None else message["payload"].encode()


class _ScoreForm(NamedTuple):
    """A template, and the columns that fill it. The source's partition and offset follow the `others`."""

    template: Template
    numbers: list[str]
    others: list[tuple[str, str]]
    flags: list[str]


@lru_cache(maxsize=16)
def _score_form(spec: Spec, model_id: str, added: tuple[str, ...], located: bool) -> _ScoreForm:
    features = _feature_kinds(spec)
    message = {
        "id": GAP if spec.events.id else None,
        **dict.fromkeys(["score", *added], GAP),
        "model": model_id,
        "source": {"partition": GAP, "offset": GAP} if located else None,
        LATE: GAP,
        "features": dict.fromkeys(features, GAP),
    }
    gaps = [(spec.events.id, "id")] if spec.events.id else []
    gaps += [("score", "number"), *((name, _ADDED[name]) for name in added)]
    gaps += [("", "source")] * (2 * located) + [(LATE, "bool"), *features.items()]

    def places(*kinds: str) -> list[int]:
        return [place for place, (_, kind) in enumerate(gaps) if kind in kinds]

    numbers, flags = places("number"), places("bool")
    others = places("count", "time", "json", *TEXT_KINDS)
    return _ScoreForm(
        Template(message, numbers + others + places("source"), flags),
        [gaps[place][0] for place in numbers],
        [gaps[place] for place in others],
        [gaps[place][0] for place in flags],
    )


def _feature_kinds(spec: Spec) -> dict[str, str]:
    """What a score's `features` holds: the fields that the model reads, and every feature."""
    names = [*(name for name in spec.model.inputs if name in spec.fields), *spec.features]
    counts = {name: "count" for name, f in spec.history.items() if f.agg in _COUNTS and f.default is None}
    return {name: spec.kinds[name] for name in names} | counts


def _plain(column: Column, kind: str) -> list[Any]:
    """Python values for a column. msgspec writes NaN as null."""
    if isinstance(column, Text):
        return (
            [text and msgspec.Raw(text) for text in column.to_list()] if kind == "json" else column.to_list()
        )
    if kind == "time":
        return format_times(column)
    if kind in _WHOLE and len(column) < FEW:
        return [_WHOLE[kind](value) if value == value else None for value in column.tolist()]
    if kind == "bool":
        return _BOOLS[np.fmin(column, 2).astype(np.intp)].tolist()
    if kind == "count":
        absent = np.isnan(column)
        counts = np.where(absent, 0, column).astype(np.int64)
        return (np.where(absent, np.array(None), counts) if absent.any() else counts).tolist()
    return column.tolist()
