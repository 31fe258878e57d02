"""Parsing raw payloads as JSON objects, within the limits on size and nesting."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_app.batch.jit import kernel
from stream_app.batch.packed import end_to_end

MAX_RECORD_BYTES = 256 * 1024
MAX_DEPTH = 32
CAUSES = (
    "tombstone",
    "too_large",
    "too_deep",
    "not_utf8",
    "not_json",
    "not_object",
    "missing_field",
    "bad_value",
    "unknown_schema",
    "bad_encoding",
)

_QUOTE, _BACKSLASH, _OPEN, _CLOSE = b'"\\{}'
_TO_BRACE = 0x20  # the bit by which a square bracket differs from a brace
_TOO_LARGE, _TOO_DEEP, _NOT_ASCII = 1, 2, 3
_NOT_FINITE = re.compile(rb'"([^"\\]{1,80})"\s{0,80}:\s{0,80}(NaN|-?Infinity)')


class Reject(NamedTuple):
    row: int
    reason: str  # may quote a part of the payload
    cause: str  # one of CAUSES


class Unreadable(bytes):
    """Stands for a payload that could not be turned into JSON."""

    reason: str
    cause: str

    @classmethod
    def because(cls, reason: str, cause: str) -> Unreadable:
        payload = cls()
        payload.reason, payload.cause = reason, cause
        return payload


def parse(
    payloads: Sequence[bytes | None], decode: Callable[[bytes], Any], give_up: type | tuple[()] = ()
) -> tuple[list[Any], list[Reject]]:
    """The records of the payloads that are JSON objects, in order, and a reject for each of the others."""
    present = [payload or b"" for payload in payloads]
    marks = np.empty(len(present), np.uint8)
    rejects: dict[int, Reject] = {}
    if _screen(*end_to_end(present), marks):
        for row in marks.nonzero()[0].tolist():
            if refusal := _refusal(present[row], marks[row]):
                rejects[row], present[row] = Reject(row, *refusal), b""
    records: list[Any] = []
    waiting, failures = iter(present), 0
    while True:
        try:
            records.extend(map(decode, waiting))  # keeps what it has read when one fails
            return records, list(rejects.values())
        except msgspec.DecodeError as error:
            if isinstance(error, give_up):
                raise
            row = len(records) + failures
            rejects.setdefault(row, Reject(row, *_explain(payloads[row], error)))
            failures += 1


def _refusal(payload: bytes, mark: int) -> tuple[str, str] | None:
    if mark == _TOO_LARGE:
        return f"expected a record of at most {MAX_RECORD_BYTES} bytes, got {len(payload)}", "too_large"
    if mark == _TOO_DEEP:
        return f"expected JSON nested at most {MAX_DEPTH} deep", "too_deep"
    try:
        payload.decode()
    except UnicodeDecodeError as error:
        return f"expected JSON in UTF-8, got an invalid byte at position {error.start}", "not_utf8"
    return None


def _explain(payload: bytes | None, error: msgspec.DecodeError) -> tuple[str, str]:
    if payload is None:
        return "expected a JSON object, got a tombstone (a record with no value)", "tombstone"
    if isinstance(payload, Unreadable):
        return payload.reason, payload.cause
    message = str(error)
    if "out of range" in message:
        return "expected finite numbers, got one that is out of range", "bad_value"
    if found := re.fullmatch(r"Expected `object`, got `(\w+)`", message):
        return f"expected a JSON object, got {found[1]}", "not_object"
    if word := _NOT_FINITE.search(payload):
        name, value = (part.decode(errors="replace") for part in word.groups())
        return (
            f"{ascii(name)[1:-1]}: expected a finite number or null, got {value}, which is not JSON",
            "bad_value",
        )
    return f"expected a JSON object: {message}", "not_json"


@kernel
def _screen(data: np.ndarray, sizes: np.ndarray, marks: np.ndarray) -> int:
    """Mark the payloads that pass a limit or need their UTF-8 checked, and count them."""
    end = marked = 0
    for row in range(len(sizes)):
        payload = data[end : end + sizes[row]]
        end += sizes[row]
        opened = bits = np.int32(0)
        for position in range(len(payload)):
            opened = np.int32(opened + (payload[position] | _TO_BRACE == _OPEN))
            bits = np.int32(bits | payload[position])
        marks[row] = _NOT_ASCII if bits > 0x7F else 0
        if len(payload) > MAX_RECORD_BYTES:
            marks[row] = _TOO_LARGE
        elif opened > MAX_DEPTH:
            depth, quoted, escaped = 0, False, False
            for byte in payload:
                if escaped:
                    escaped = False
                elif quoted:
                    escaped, quoted = byte == _BACKSLASH, byte != _QUOTE
                else:
                    quoted = byte == _QUOTE
                    depth += (byte | _TO_BRACE == _OPEN) - (byte | _TO_BRACE == _CLOSE)
                    if depth > MAX_DEPTH:
                        marks[row] = _TOO_DEEP
        marked += marks[row] != 0
    return marked
