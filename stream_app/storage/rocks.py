"""The engine's store on RocksDB."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from stream_app.errors import HithertoError, StateDamaged

MEGABYTE = 1 << 20
_SIGNS_OF_DAMAGE = "Corruption", "No such file", "Invalid argument"
_LOG_START = struct.Struct("<7xQ")  # a record's header, then the number of its first write
_SPILLED_RECORDS = 50_000
_KEYS_PER_GET = 128  # a longer multi-get is slower for each key, and pins a block for each


class RocksStore:
    """Opened on first use, so a replay that fits in memory never pays for it."""

    def __init__(
        self, path: str | Path, durable: bool = True, buffer_mb: int = 32, index_mb: int = 0
    ) -> None:
        """With `index_mb`, indexes and Bloom filters share a cache of that size; else all are in memory."""
        self.path = Path(path)
        self._durable, self._buffer_mb, self._index_mb = durable, buffer_mb, index_mb
        # RocksDB takes a manifest or a log that is cut short for a crash, and goes back to an earlier state.
        self._writes_at_close = self.path / "WRITES"

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator[Self]:
        with (
            TemporaryDirectory(prefix="hitherto-") as folder,
            closing(cls(Path(folder, "state"), durable=False)) as store,
        ):
            yield store

    @cached_property
    def db(self) -> Any:
        import rocksdict

        table = rocksdict.BlockBasedOptions()
        table.set_bloom_filter(10, False)  # most lookups are for keys that are not there
        if self._index_mb:
            table.set_block_cache(rocksdict.Cache(self._index_mb * MEGABYTE))
            table.set_cache_index_and_filter_blocks(True)
            table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
            table.set_partition_filters(True)
        else:
            table.disable_cache()  # the engine caches keys, and the operating system caches blocks
        options = rocksdict.Options(raw_mode=True)
        # Without its CURRENT file, a folder would be taken for new and its tables deleted.
        options.create_if_missing(not [*self.path.glob("[0-9]*.sst"), *self.path.glob("[0-9]*.log")])
        # By default, RocksDB drops whatever follows a damaged record of its log.
        options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.tolerate_corrupted_tail_records())
        options.set_block_based_table_factory(table)
        options.set_compression_type(rocksdict.DBCompressionType.none())  # halves the cost of a read
        options.set_write_buffer_size(self._buffer_mb * MEGABYTE)
        options.set_memtable_prefix_bloom_ratio(0.05)
        options.set_memtable_whole_key_filtering(True)
        options.set_level_zero_file_num_compaction_trigger(8)  # fewer rewrites, for a few more Bloom filters
        options.set_bytes_per_sync(MEGABYTE)  # or reads would queue behind a whole table on its way to disk
        options.set_keep_log_file_num(2)
        with self._guarded():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._require_no_hole()
            db = rocksdict.Rdict(str(self.path), options)
            written = self._writes_at_close.read_bytes() if self._writes_at_close.exists() else b""
            if (lost := int.from_bytes(written) - db.latest_sequence_number()) > 0:
                db.close()
                raise StateDamaged(f"the state in {self.path} is damaged: its last {lost} writes are gone")
        return db

    def _require_no_hole(self) -> None:
        """Without its end, a manifest forgets tables. RocksDB would still apply the log that follows them."""
        import rocksdict

        logs = [
            path for path in sorted(self.path.glob("[0-9]*.log")) if path.stat().st_size >= _LOG_START.size
        ]
        if not logs:
            return
        with logs[0].open("rb") as log:
            (first_logged,) = _LOG_START.unpack(log.read(_LOG_START.size))
        with TemporaryDirectory(prefix="hitherto-") as no_logs:
            options = rocksdict.Options(raw_mode=True)
            options.set_wal_dir(no_logs)
            with closing(
                rocksdict.Rdict(str(self.path), options, access_type=rocksdict.AccessType.read_only())
            ) as db:
                lost = first_logged - 1 - db.latest_sequence_number()
        if lost > 0:
            raise StateDamaged(f"the state in {self.path} is damaged: {lost} of its writes are gone")

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        found, get = [], self.db.get
        with self._guarded():
            for start in range(0, len(keys), _KEYS_PER_GET):
                found += get(keys[start : start + _KEYS_PER_GET])
        return found

    def scan(self, start: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        found: list[tuple[bytes, bytes]] = []
        with self._guarded():
            if self.path.exists():
                cursor = self.db.iter()
                try:
                    cursor.seek(start)
                    while len(found) < limit and cursor.valid():
                        found.append((cursor.key(), cursor.value()))
                        cursor.next()
                    cursor.status()  # a damaged block looks like the end of the data
                finally:
                    del cursor  # in a traceback, it would keep the folder locked
        return found

    def write(self, changes: Iterable[tuple[bytes, bytes | None]]) -> None:
        """Apply the changes: all or none, if the store is durable. A value of None deletes its key."""
        import rocksdict

        options = rocksdict.WriteOptions()
        options.disable_wal = not self._durable  # type: ignore[method-assign, assignment]
        remaining = iter(changes)
        while True:
            batch = rocksdict.WriteBatch(raw_mode=True)
            put, delete = batch.put, batch.delete
            for key, value in islice(remaining, None if self._durable else _SPILLED_RECORDS):
                if value is None:
                    delete(key)
                else:
                    put(key, value)
            if batch.is_empty():
                return
            with self._guarded():
                self.db.write(batch, options)

    def close(self) -> None:
        if "db" in self.__dict__:
            db = self.__dict__.pop("db")
            with self._guarded():
                writes = db.latest_sequence_number()
                db.close()
                self._writes_at_close.write_bytes(writes.to_bytes(8))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except HithertoError:
            raise
        except Exception as error:  # rocksdict's errors have no class of their own
            if any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
                raise StateDamaged(f"the state in {self.path} is damaged: {error}") from None
            raise HithertoError(f"cannot use the state in {self.path}: {error}") from None
