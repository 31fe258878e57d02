"""Faust's RocksDB store, written in batches and only with what Kafka has already committed.

The stock store writes each key at once and never takes it back, so a crash counts events twice.
"""

import shutil
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import faust
from aiokafka import TopicPartition
from faust.stores import rocksdb

from stream_app.errors import StateDamaged
from stream_app.protocol.records import OWN_PREFIX
from stream_app.storage.rocks import RocksStore
from stream_app.worker.overrides import FAUST_LOG

SYNCED, ORIGIN = OWN_PREFIX + b"synced", OWN_PREFIX + b"origin"
_FORMAT = 1
_SYNCED = struct.Struct("<Bqd")  # format version, the next changelog offset, and when it was reached


class TablePartition:
    """The local copy of one changelog partition. It implements the reads of the engine's store."""

    def __init__(self, path: Path, changelog: TopicPartition, topic_id: str, **memory: int) -> None:
        self.changelog = changelog
        self._origin = f"{topic_id}:{changelog.partition}".encode()
        self.rocks = RocksStore(path, True, **memory)

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        return self.rocks.get(keys)

    def scan(self, start: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        return self.rocks.scan(start, limit)

    def write(self, changes: Iterable[tuple[bytes, bytes | None]]) -> None:
        raise TypeError("a table changes only through its changelog")

    def apply(self, changes: Iterable[tuple[Any, Any]], next_offset: int) -> None:
        """Write committed changelog records, and how far they reach, in one atomic batch."""
        synced = _SYNCED.pack(_FORMAT, next_offset, time.time())
        self.rocks.write(chain(changes, [(SYNCED, synced), (ORIGIN, self._origin)]))

    def synced(self) -> tuple[int, float] | None:
        """The next changelog offset to apply, and when the last was applied; None for an empty copy."""
        stored, origin = self.get([SYNCED, ORIGIN])
        if origin not in (None, self._origin):
            raise StateDamaged("it is a copy of another changelog")
        if stored is None:
            if self.scan(b"", 1):
                raise StateDamaged("it does not say how far it has read")
            return None
        if len(stored) != _SYNCED.size or stored[0] != _FORMAT:
            raise StateDamaged("it has an unknown format version")
        _, offset, when = _SYNCED.unpack(stored)
        return offset, when

    def size(self) -> tuple[int, int]:
        """RocksDB's estimates of its records and bytes."""
        names = "estimate-num-keys", "live-sst-files-size", "cur-size-all-mem-tables"
        keys, *sizes = (self.rocks.db.property_int_value(f"rocksdb.{name}") for name in names)
        return keys, sum(sizes)

    def index_bytes(self) -> int:
        """The memory of RocksDB's indexes and Bloom filters, which grows with the state."""
        return self.rocks.db.property_int_value("rocksdb.estimate-table-readers-mem")

    def close(self) -> None:
        with suppress(Exception):  # whatever it fails to flush is still in the changelog
            self.rocks.close()


class BatchStore(rocksdb.Store):
    logger = FAUST_LOG

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        with suppress(OSError):
            Path(self._backup_path).rmdir()

    @contextmanager
    def open(self, number: int, topic_id: str, **memory: int) -> Iterator[TablePartition]:
        """A partition for the stage or standby that owns it. A damaged copy is deleted on the way out."""
        path = self.partition_path(number)
        changelog = TopicPartition(self.table.changelog_topic.get_topic_name(), number)
        partition = TablePartition(path, changelog, topic_id, **memory)
        try:
            partition.synced()
            self._dbs[number] = partition.rocks.db
            yield partition
        except StateDamaged:
            partition.close()
            shutil.rmtree(path, ignore_errors=True)
            raise
        finally:
            self._dbs.pop(number, None)
            partition.close()

    def _set(self, key: bytes, value: bytes | None) -> None:
        raise TypeError("a table changes only through its changelog")


class BatchTable(faust.Table):
    logger = FAUST_LOG

    def _new_store(self) -> BatchStore:
        return BatchStore("rocksdb://", self.app, self, key_serializer="raw", value_serializer="raw")
