"""State of format 1, moved into format 2 while events go on being scored.

Format 1 has a record for each series and key: (time, value) for a lone event, or else a trunk followed by the
entries of its root. Its pages are like today's, but numbered within their series. A timeline moves when an
event needs it or a scan comes to it, and its old records are deleted in the checkpoint that saves the new
ones. So a crash at any moment leaves each in exactly one place. Trees keep their shape, and sums their bits.

A pair's record is named by its hash alone. It waits for an event that names its owner, or until it is idle.
"""

import numpy as np

from stream_app.batch.columns import Numbers
from stream_app.batch.keys import Keys
from stream_app.batch.packed import Run
from stream_app.engine.arena import BRANCH_WORDS, EVENT_WORDS, FOLDED, HEIGHT, NEWEST, ROOT, Addresses
from stream_app.engine.backing import BackedCache, Pages, whole_number
from stream_app.engine.cache import KeyTable
from stream_app.engine.loading import BAD_CONTENTS, BAD_LENGTH, FLAWS
from stream_app.engine.sections import EVENTS, LABEL_AT, TREE, TRIMMED
from stream_app.engine.store import leading, names_of
from stream_app.engine.summary import COUNT, LAST_TIME
from stream_app.engine.sweep import Scan
from stream_app.engine.timelines import Retention
from stream_app.errors import StateDamaged

COUNTERS, HEAD, PAGE = b"c", b"h", b"p"


class OldSeries:
    """What the store still holds of one series in format 1."""

    def __init__(
        self, cache: BackedCache, position: int, label: int, table: KeyTable, retention: Retention
    ) -> None:
        """`position` is the series' place in its Plan, which was its number."""
        self._cache, self._label, self._table, self._retention = cache, label, table, retention
        self._counters, self._heads, pages = (kind + position.to_bytes(2) for kind in (COUNTERS, HEAD, PAGE))
        counters = leading(cache.store, self._counters, self._heads)
        self.remains = counters is not None
        self._deleted: set[bytes] = set()
        self._pages = Pages(pages, whole_number((counters or bytes(16))[:-8]), self._deleted.update)
        self._scan = Scan(cache.store, self._heads, retention.idle_us / 2)
        self._waiting = self._moved_all = False  # as the present pass and the last one found

    def take(self, keys: Keys) -> tuple[Addresses, list[bytes], Numbers]:
        """For each key with an old timeline: its first row, a record of format 2, and its newest time.

        The caller must `put` them.
        """
        rows = dict(zip(reversed(names_of(self._heads, keys).tolist()), range(len(keys))[::-1], strict=True))
        names = sorted(rows.keys() - self._deleted)
        stored = zip(names, self._cache.store.get(names), strict=True)
        found = {name: head for name, head in stored if head is not None}
        self._deleted.update(found)
        records = [self._converted(name[len(self._heads) :], head) for name, head in found.items()]
        return np.array([rows[name] for name in found], np.int64), records, _newest(list(found.values()))

    def put(self, targets: Addresses, records: list[bytes]) -> None:
        if records:
            self._cache.load(targets, records, self._pages)

    def advance(self, clock: float, limit: int) -> None:
        """Move a stretch of timelines. An idle pair goes under its own hash, where it is retired at once."""
        ended, pairs = self._scan.passes, self._label & 1
        keys, heads = self._scan.stretch(clock, limit)
        if pairs:
            idle = (_newest(heads) < clock - self._retention.idle_us) & self._retention.expires
            keys, self._waiting = keys[idle], self._waiting or not idle.all()
        if self._scan.passes > ended:
            self._moved_all, self._waiting = not self._waiting, False
        rows, records, _ = self.take(keys)
        self.put(self._cache.locate(self._table, keys[rows]), records)

    def changes(self) -> list[Run]:
        """The old records that have moved; and with the last of them, the series' counters."""
        if self.remains and self._moved_all:
            self._deleted.add(self._counters)
            self.remains = False
        names = sorted(self._deleted)
        self._deleted.clear()
        return [(names, [None] * len(names))] if names else []

    def _converted(self, key: bytes, head: bytes) -> bytes:
        pair, size = key if self._label & 1 else b"", len(head) / 8
        if size % 1 or not (size == EVENT_WORDS or ROOT <= size <= ROOT + BRANCH_WORDS):
            raise StateDamaged(f"a key's stored history {FLAWS[BAD_LENGTH]}")
        words = np.frombuffer(head)
        if size == EVENT_WORDS or words[HEIGHT]:
            kind, body = EVENTS if size == EVENT_WORDS else TREE, head
        elif words[NEWEST] != words[-EVENT_WORDS if size > ROOT else FOLDED + LAST_TIME]:
            raise StateDamaged(f"a key's stored history {FLAWS[BAD_CONTENTS]}")
        else:
            kind, start = (TRIMMED, FOLDED) if words[FOLDED + COUNT] else (EVENTS, ROOT)
            body = head[8 * start :]
        length = 1 + (len(pair) + len(body)) // 8
        return np.array([1 + length, self._label << LABEL_AT | kind | length], "<i8").tobytes() + pair + body


def _newest(heads: list[bytes]) -> Numbers:
    return np.frombuffer(b"".join(head[:8] for head in heads))
