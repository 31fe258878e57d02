"""What the worker stores in Kafka. Each value is a format version byte, then MessagePack."""

from typing import Any

import msgspec
from msgspec import Struct, field

from stream_app.errors import InputError
from stream_app.messages import MAX_OUTCOME_BYTES

# Version 2 only adds fields. It stops a worker of version 1, which would ignore those and score differently.
FORMAT, READABLE = 2, (1, 2)

# Keys of the worker's own records in a table. The engine's keys never start with 0xFF.
OWN_PREFIX = b"\xff"
POSITION_KEY = OWN_PREFIX + b"position"
CHECKPOINT_KEY = OWN_PREFIX + b"checkpoint"
MANIFEST_KEY = OWN_PREFIX + b"manifest"
PROGRESS_KEY = b"progress"

Offsets = dict[str, dict[int, int]]  # topic -> partition -> the next offset to read
Passed = dict[str, dict[int, list[int]]]  # stream -> partition -> the offsets that were not its events
Named = dict[str, tuple[str, str]]  # role -> the name and the id of its topic


class AppManifest(Struct):
    """What is fixed for the life of an app."""

    identity: str
    shards: int
    definitions: dict[str, str]
    cluster: str = ""
    topics: Named = field(default_factory=dict)  # the internal ones, once they have been created


class Serving(Struct, frozen=True):
    """Models by checksum. Kafka never carries a model or a path to one."""

    model: str
    shadow: str | None = None


class Entry(Struct):
    """One micro-batch in the journal, whose order is the recorded order."""

    number: int
    turn: int | None  # counts the entries that have transactions to score; None for the others
    serving: Serving
    starts: Offsets  # where the inputs stood before this entry
    events: bytes
    keys: list[bytes | None]  # the Kafka key of each transaction
    headers: list[bytes] = field(default_factory=list)  # and its headers, if any has some
    max_score_bytes: int = MAX_OUTCOME_BYTES  # a longer score was a reject
    passed: Passed = field(default_factory=dict)


class ShardPart(Struct):
    """One shard's prior features for a turn. The scorer's own shard also passes on the entry."""

    turn: int
    prior: bytes
    entry: Entry | None


class Loaded(Struct):
    """How far a backfill has come."""

    rows: int = 0
    done: bool = False


class Verdict(Struct):
    """Intake's answer to a command: the journal entry at which it took effect, or why it did not."""

    entry: int
    refusal: str | None = None


class Resumed(Struct):
    """The last time that an operator moved an input's position. Offsets from before may be used again."""

    entry: int
    next_turns: list[int]  # the scorers'
    inputs: Offsets
    outcomes: Offsets


class Position(Struct):
    """Intake's progress, written with each of its transactions."""

    serving: Serving
    entries: int = 0
    turns: int = 0
    offsets: Offsets = field(default_factory=dict)
    replaced: list[str] = field(default_factory=list)  # what a roll-back returns to, the latest last
    known: list[str] = field(default_factory=list)  # models that have served
    backfills: dict[str, Loaded] = field(default_factory=dict)
    backfilled_until: float | None = None
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    inputs: Named = field(default_factory=dict)
    marks: dict[str, dict[int, tuple[int, int]]] = field(default_factory=dict)  # last offset read; its time
    resumed: Resumed | None = None
    passed: dict[str, int] = field(default_factory=dict)  # records passed over, by stream
    waiting: dict[str, int] = field(default_factory=dict)  # follow-ups without their transaction, by stream
    obstacle: str | None = None  # why intake cannot decode what it has fetched

    @property
    def backfilling(self) -> bool:
        return not all(loaded.done for loaded in self.backfills.values())


class Checkpoint(Struct):
    """Ends a run of history changelog records: up to here, the table reflects exactly `entries` entries."""

    entries: int = 0
    journal_offset: int = 0  # at or before the next entry
    state_keys: int = 0
    state_bytes: int = 0


class Progress(Struct):
    """A scorer's next turn, and for each shard an offset at or before its part of that turn."""

    turn: int
    offsets: list[int]


class Deploy(Struct, tag=True):
    request: str
    model: str


class SetShadow(Struct, tag="Shadow"):
    request: str
    model: str | None


class RollBack(Struct, tag=True):
    request: str


class Backfill(Struct, tag=True):
    """Some consecutive events of a backfill job."""

    request: str
    job: str
    definitions: str  # a digest of the spec's definitions
    until: float | None
    first_row: int
    events: bytes
    last: bool


Command = Deploy | SetShadow | RollBack | Backfill


def dump(record: Struct) -> bytes:
    return bytes([FORMAT]) + msgspec.msgpack.encode(record)


def load[T](data: bytes | None, kind: type[T] | Any) -> T:
    name = getattr(kind, "__name__", "command")
    if not data or data[0] not in READABLE:
        raise InputError(
            f"a stored {name} has format version {data[0] if data else 'none'}, and this release reads "
            f"up to version {FORMAT}: run the release that wrote it, or start a new --app"
        )
    try:
        return msgspec.msgpack.decode(memoryview(data)[1:], type=kind)
    except msgspec.DecodeError as error:
        raise InputError(
            f"a stored {name} is unreadable ({error}): only Hitherto may write its topics"
        ) from None
