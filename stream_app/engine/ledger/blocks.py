"""Rows in the store, as compressed columnar blocks. A pointer is a block's key and a byte for the row."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache

import lz4.block
import numpy as np

from stream_app.batch.columns import Columns, Text, concat, decode, encode, length, take
from stream_app.engine.store import Change, Store, names_of
from stream_app.errors import StateDamaged

BLOCK_ROWS, BLOCK_BYTES = 256, 200_000  # a lone row may be longer, and still fits a Kafka record
POINTER_BYTES = 11
_MOST_BYTES = 1 << 26  # of a block, whatever its header says
_BYTES_PER_CHANGE = 200
_DECODED_BLOCKS = 32


class Blocks:
    """Reads see what has been written. Without a store, that is all there is."""

    def __init__(self, store: Store | None) -> None:
        self.store = store
        self.unsaved_bytes = 0
        self._unsaved: dict[bytes, bytes | None] = {}
        self.block = lru_cache(_DECODED_BLOCKS)(self._block)

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        found = list(map(self._unsaved.get, keys))
        asked = [
            key for key, value in zip(keys, found, strict=True) if value is None and key not in self._unsaved
        ]
        if not (self.store and asked):
            return found
        stored = dict(zip(asked := sorted(asked), self.store.get(asked), strict=True))
        return list(map(stored.get, keys, found, strict=True))

    def put(self, keys: Sequence[bytes], values: Sequence[bytes | None]) -> None:
        self._unsaved.update(zip(keys, values, strict=True))
        self.unsaved_bytes += _BYTES_PER_CHANGE * len(keys)

    def delete(self, keys: Sequence[bytes]) -> None:
        self.put(keys, [None] * len(keys))

    def changes(self) -> list[Change]:
        """In the order in which RocksDB writes them fastest. All must be stored before the next read."""
        unsaved, self._unsaved, self.unsaved_bytes = self._unsaved, {}, 0
        return [(key, unsaved[key]) for key in sorted(unsaved)]

    def append(self, rows: Columns, new_key: Callable[[], bytes]) -> list[bytes]:
        """Returns a pointer to each row."""
        rows = {name: Text(one.to_list()) if isinstance(one, Text) else one for name, one in rows.items()}
        pointers: list[bytes] = []
        while (start := len(pointers)) < length(rows):
            size = min(BLOCK_ROWS, length(rows) - start)
            while len(encoded := encode(take(rows, slice(start, start + size)))) > BLOCK_BYTES and size > 1:
                size //= 2
            self.put([key := new_key()], [lz4.block.compress(encoded)])
            self.unsaved_bytes += len(encoded)
            pointers += pointers_into(key, size)
        return pointers

    def rows(self, pointers: Sequence[bytes]) -> Columns:
        places: dict[bytes, list[int]] = defaultdict(list)
        for place, pointer in enumerate(pointers):
            if len(pointer) != POINTER_BYTES:
                raise StateDamaged("the ledger has a pointer of the wrong length")
            places[pointer[:-1]].append(place)
        parts = []
        for key, some in places.items():
            block, rows = self.block(key), np.array([pointers[place][-1] for place in some])
            if rows.max() >= length(block):
                raise StateDamaged("the ledger points past the end of a block")
            parts.append(take(block, rows))
        if len(parts) < 2:
            return parts[0] if parts else {}
        return take(concat(parts), np.argsort(np.concatenate(list(places.values()))))

    def _block(self, key: bytes) -> Columns:
        (stored,) = self.get([key])
        try:
            if stored is None or int.from_bytes(stored[:4], "little") > _MOST_BYTES:
                raise ValueError
            return decode(lz4.block.decompress(stored))
        except ValueError, lz4.block.LZ4BlockError:
            raise StateDamaged("a block of the ledger is missing or unreadable") from None


def pointers_into(key: bytes, rows: int) -> list[bytes]:
    return names_of(key, np.arange(rows, dtype=np.uint8)[:, None]).tolist()
