"""What the engine needs from storage, and how its records are keyed."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

import msgspec
import numpy as np

from stream_app.errors import InputError, StateDamaged

STATE_VERSION = 2

# The first byte of each record's key. 0xFF is left to the owner of the store, and c, h and p to format 1.
DEFINITIONS = b"d"
RECORD_PREFIX, PAGE, PAGE_COUNT, SWEPT = b"k", b"n", b"m", b"w"
TEXT_TO_CODE, CODE_TO_TEXT = b"t", b"u"
SEQUENCER, REFERENCES = b"s", b"r"
LEDGER, ROWS, ROW_OF, WAITING_ROWS, WAITING_FOR = b"e", b"l", b"i", b"q", b"v"

Change = tuple[bytes, bytes | None]
Numbering = list[tuple[str, int]]  # in the order of their numbers, each series' digest and its table


class _Versioned(msgspec.Struct):
    version: int


class _Built(_Versioned):
    shard: tuple[int, int]
    history: dict[str, str]
    series: Numbering = []


class Store(Protocol):
    def get(self, keys: list[bytes]) -> list[bytes | None]: ...

    def scan(self, start: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        """Up to `limit` records in ascending order, from the first key at or after `start`."""

    def write(self, changes: Iterable[Change]) -> None:
        """Apply all of the changes or none. A value of None deletes its key."""


def names_of(prefix: bytes, rows: np.ndarray) -> np.ndarray:
    """The store's key for each row, as an array of byte strings of one width."""
    start, width = len(prefix), rows.shape[1] * rows.itemsize
    names = np.empty((len(rows), start + width), np.uint8)
    names[:, :start], names[:, start:] = list(prefix), np.ascontiguousarray(rows).view(np.uint8)
    return names.view(f"V{start + width}").ravel()


def records_under(store: Store, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
    start, limit = prefix, 1
    while found := [record for record in store.scan(start, limit) if record[0].startswith(prefix)]:
        yield from found
        start, limit = found[-1][0] + b"\0", 4096


def leading(store: Store | None, key: bytes, *described: bytes) -> bytes | None:
    """A record without which there can be no others under the `described` prefixes. Opens no new store."""
    if not store:
        return None
    record = dict(store.scan(key, 1)).get(key)
    if record is None and any(next(records_under(store, prefix), None) for prefix in described):
        raise StateDamaged(f"the stored state lacks its record {key!r}, but has others that depend on it")
    return record


def claim(
    store: Store | None, definitions: Mapping[str, str], place: list[int], series: Numbering
) -> tuple[Numbering, list[Change]]:
    """Refuse state that was built another way. Returns how it numbers these series, and what to save."""
    new = {"version": STATE_VERSION, "shard": place, "history": definitions, "series": series}
    record = leading(store, DEFINITIONS, PAGE_COUNT, RECORD_PREFIX, b"c", b"h")
    if record is None:
        return series, [(DEFINITIONS, json.dumps(new).encode())]
    if (version := _parsed(record, _Versioned).version) not in (1, STATE_VERSION):
        raise InputError(f"the state has format {version}, which this release cannot read; upgrade it")
    built = _parsed(record, _Built)
    if list(built.shard) != place:
        raise InputError("the state was built as shard {} of {}; use that shard count".format(*built.shard))
    if changes := differences(built.history, definitions):
        raise InputError(
            f"the stored state was built for other history definitions: {changes}. "
            "Go back to the earlier spec, or rebuild the state under a new --app with `hitherto backfill`"
        )
    if version == 1:
        return series, [(DEFINITIONS, json.dumps(new).encode())]
    if sorted(built.series) != sorted(series):
        raise StateDamaged("the stored series are not those that the stored definitions need")
    return built.series, []


def _parsed[T](record: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(record, type=shape)
    except ValueError as error:
        raise StateDamaged(f"the stored history definitions are unreadable: {error}") from None


def differences(stored: Mapping[str, str], wanted: Mapping[str, str]) -> str:
    """How two sets of history definitions differ, in words; empty if they do not."""
    return ", ".join(
        f"{name} {'is new' if name not in stored else 'is gone' if name not in wanted else 'has changed'}"
        for name in {**stored, **wanted}
        if stored.get(name) != wanted.get(name)
    )
