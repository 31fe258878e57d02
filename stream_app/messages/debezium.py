"""Debezium's change events, turned into the rows that they hold. Any other record stays as it is."""

from collections.abc import Container, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from stream_app.values.events import ADDRESSEE

_CHANGES = {"c": "insert", "u": "update", "d": "delete", "r": "snapshot"}
_PASSED_OVER = msgspec.json.encode({ADDRESSEE: "no stream"})
_ABSENT = Raw()


class _Origin(Struct, gc=False):
    ts_ms: int | None = None


class _Envelope(Struct, gc=False):
    op: Any = None
    before: Raw = _ABSENT
    after: Raw = _ABSENT
    source: Raw = _ABSENT
    schema: Raw = _ABSENT
    payload: Raw = _ABSENT
    flattened_op: Any = field(default=None, name="__op")  # from the transform ExtractNewRecordState


_decode, _decode_origin = msgspec.json.Decoder(_Envelope).decode, msgspec.json.Decoder(_Origin | None).decode


def unwrapped(payloads: Sequence[bytes | None], changes: Container[str] | None) -> Sequence[bytes | None]:
    """Changes of other kinds, and the tombstones that follow deletes, are addressed to no stream."""
    return payloads if changes is None else [_row_of(payload, changes) for payload in payloads]


def unwrapped_dict(record: dict[str, Any], changes: Container[str]) -> dict[str, Any]:
    if record.keys().isdisjoint(("op", "payload", "__op")):
        return record
    return msgspec.json.decode(_row_of(msgspec.json.encode(record, enc_hook=_plain), changes))


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else str(value)


def _row_of(payload: bytes | None, changes: Container[str]) -> bytes:
    if payload is None:
        return _PASSED_OVER
    try:
        event = _decode(payload)
        if len(event.schema) and len(event.payload):
            if (payload := bytes(event.payload)) == b"null":
                return _PASSED_OVER
            event = _decode(payload)
        if event.op and (len(event.before) or len(event.after) or len(event.source)):
            op, row = event.op, bytes(event.before if event.op == "d" else event.after)
            origin = _decode_origin(event.source) if len(event.source) else None
        elif event.flattened_op:
            op, row, origin = event.flattened_op, payload.strip(), None
        else:
            return payload
    except ValueError, RecursionError:
        return payload  # for the parser to name what is wrong
    if (change := _CHANGES.get(str(op))) is None or change not in changes:
        return _PASSED_OVER
    if not row.startswith(b"{") or not row[1:-1].strip():
        return row or b"null"
    added = msgspec.json.encode({"debezium_change": change, "debezium_time": origin and origin.ts_ms})
    return b"%s,%s" % (added[:-1], row[1:])
