"""What the engine needs from storage, and how its records are keyed."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from stream_app.errors import InputError

STATE_VERSION = 1

# The first byte of each record's key. 0xFF is left to the owner of the store.
DEFINITIONS = b"d"
HEAD, PAGE, COUNTERS = b"h", b"p", b"c"
TEXT_TO_CODE, CODE_TO_TEXT = b"t", b"u"
SEQUENCER = b"s"

Change = tuple[bytes, bytes | None]


class Store(Protocol):
    def get(self, keys: list[bytes]) -> list[bytes | None]: ...

    def scan(self, start: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        """Up to `limit` records in ascending order, from the first key at or after `start`."""

    def write(self, changes: Iterable[Change]) -> None:
        """Apply all of the changes or none. A value of None deletes its key."""


def records_under(store: Store, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
    start, limit = prefix, 1
    while found := [record for record in store.scan(start, limit) if record[0].startswith(prefix)]:
        yield from found
        start, limit = found[-1][0] + b"\0", 4096


def check_definitions(stored: Mapping[str, str], wanted: Mapping[str, str]) -> None:
    """Refuse state that was built for other history than a spec declares."""
    differences = [
        f"{name} ({'new' if name not in stored else 'removed' if name not in wanted else 'changed'})"
        for name in sorted({*stored, *wanted})
        if stored.get(name) != wanted.get(name)
    ]
    if differences:
        raise InputError(
            f"the stored state was built for other history definitions: {', '.join(differences)}. "
            "Go back to the earlier spec, or rebuild the state under a new --app with `hitherto backfill`"
        )
