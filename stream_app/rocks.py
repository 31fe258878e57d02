"""The engine's store on RocksDB."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

MEGABYTE = 1 << 20
_SPILLED_RECORDS = 50_000
_KEYS_PER_GET = 128  # a longer multi-get is slower for each key, and pins a block for each


class RocksStore:
    """Opened on first use, so a replay that fits in memory never pays for it."""

    def __init__(self, path: str | Path, durable: bool = True) -> None:
        self.path = Path(path)
        self._durable = durable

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
        table.disable_cache()  # the engine caches keys, and the operating system caches blocks
        options = rocksdict.Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_block_based_table_factory(table)
        options.set_compression_type(rocksdict.DBCompressionType.none())  # halves the cost of a read
        options.set_write_buffer_size(32 * MEGABYTE)
        options.set_memtable_prefix_bloom_ratio(0.05)
        options.set_memtable_whole_key_filtering(True)
        options.set_keep_log_file_num(2)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return rocksdict.Rdict(str(self.path), options)

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        found, get = [], self.db.get
        for start in range(0, len(keys), _KEYS_PER_GET):
            found += get(keys[start : start + _KEYS_PER_GET])
        return found

    def scan(self, start: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        if not self.path.exists():
            return []
        return list(islice(self.db.items(from_key=start), limit))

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
            self.db.write(batch, options)

    def close(self) -> None:
        if "db" in self.__dict__:
            self.__dict__.pop("db").close()
