"""One shard of history: the engine's cache over a table partition, and the checkpoints that save it."""

import time

from stream_app.batch.columns import Columns, length
from stream_app.batch.packed import Packed
from stream_app.engine import History
from stream_app.errors import Halted
from stream_app.kafka.transactions import Outbox
from stream_app.protocol import journal
from stream_app.protocol.layout import REBUILD
from stream_app.protocol.records import CHECKPOINT_KEY, Checkpoint, Entry, dump, load
from stream_app.worker.context import Context
from stream_app.worker.overrides.store import TablePartition

# Small checkpoints keep pauses short. In a backlog, large ones write a busy key once instead of many times.
CHECKPOINT_EVENTS = 250
BACKLOG_CHECKPOINT_EVENTS = 200_000
BACKLOG_BATCH = 2000
CHECKPOINT_BYTES = 32 << 20  # over all shards
CHECKPOINT_S = 5
IDLE_S = 0.2


class Shard:
    """The table is as of its last checkpoint. The journal covers the entries since."""

    def __init__(self, context: Context, table: TablePartition) -> None:
        self._context, self.table = context, table
        stored = table.get([CHECKPOINT_KEY])[0]
        checkpoint = load(stored, Checkpoint) if stored else Checkpoint()
        self.entries, self.journal_offset = checkpoint.entries, checkpoint.journal_offset
        shards = context.layout.shards
        self.history = History(
            context.model.spec, table, table.changelog.partition, shards, context.cache_bytes // shards
        )
        self._saved_entries, self._saved_at = self.entries, time.monotonic()
        self._unsaved = self._recent = 0
        self._advanced_at = self._saved_at

    def advance(self, entry: Entry, events: Columns) -> Columns:
        """What each transaction's keys had seen before it. Only the cache changes."""
        if entry.number != self.entries:
            raise self.gap(entry.number)
        self.entries += 1
        self._recent, self._advanced_at = self._recent + length(events), time.monotonic()
        return self.history.advance(events) if length(events) else {}

    def replay(self, entry: Entry) -> Columns:
        """`advance`, for an entry that was read back from the journal."""
        return self.advance(entry, journal.events_of(entry, self._context.model.spec))

    def checkpoint_if_due(self, outbox: Outbox) -> None:
        """Add the changes since the last checkpoint to the transaction."""
        enough = BACKLOG_CHECKPOINT_EVENTS if self._recent >= BACKLOG_BATCH else CHECKPOINT_EVENTS
        now = time.monotonic()
        idle = not self._recent and now - self._advanced_at > IDLE_S
        overdue = idle or self._context.stopping or now - self._saved_at > CHECKPOINT_S
        self._unsaved, self._recent = self._unsaved + self._recent, 0
        large = self.history.unsaved_bytes * self._context.layout.shards > CHECKPOINT_BYTES
        if self.entries == self._saved_entries:
            self._saved_at = now
        elif self._unsaved >= enough or large or self.history.full or overdue:
            changelog, (keys, size) = self.table.changelog, self.table.size()
            for names, values in self.history.changes():
                outbox.add(changelog, names, packed := Packed.of(values))
                written = packed.sizes[packed.sizes > 0]
                keys, size = keys + len(written), size + int(written.sum())
            self.history.leave_room(self.table.index_bytes())
            saved = Checkpoint(self.entries, self.journal_offset, keys, size)
            outbox.add(changelog, [CHECKPOINT_KEY], [dump(saved)])
            self._saved_entries, self._saved_at, self._unsaved = self.entries, time.monotonic(), 0

    def gap(self, resumes_at: int) -> Halted:
        return Halted(
            f"journal entries {self.entries} to {resumes_at - 1} expired before shard "
            f"{self.table.changelog.partition} had saved them. {REBUILD}"
        )
