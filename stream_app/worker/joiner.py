"""A scorer's source: all shards' parts of each of its turns. Scorer k of N has turns k, k + N, and so on."""

from collections import deque
from collections.abc import AsyncGenerator
from typing import Self

from stream_app.batch.columns import Columns
from stream_app.engine import join
from stream_app.errors import Halted
from stream_app.kafka.reader import Reader
from stream_app.protocol.journal import Assembler
from stream_app.protocol.layout import Layout
from stream_app.protocol.records import Entry, Progress, ShardPart, load

MAX_EVENTS = 16_384  # a transaction takes no further turns once it has this many


class PartJoiner:
    def __init__(self, layout: Layout, scorer: int, progress: Progress) -> None:
        self._layout, self._scorer, self.progress = layout, scorer, progress
        shards = range(self._layout.shards)
        self._sources = [self._layout.parts(scorer, shard) for shard in shards]
        self._assemblers = [Assembler() for _ in shards]
        self._parts: list[deque[tuple[ShardPart, int]]] = [deque() for _ in shards]
        self._awaited = [progress.turn for _ in shards]

    @classmethod
    async def resume(cls, layout: Layout, scorer: int) -> Self:
        async with Reader(layout.cluster) as reader:
            return cls(layout, scorer, await layout.progress(reader, scorer, committed=False))

    async def joined(self) -> AsyncGenerator[list[tuple[Entry, Columns]]]:
        """Complete turns with their prior features. `progress` moves past each list as it is yielded."""
        async with Reader(self._layout.cluster, skip_expired=True) as reader:
            reader.positions = dict(zip(self._sources, self.progress.offsets, strict=True))
            while True:
                if lacking := [
                    source for source, parts in zip(self._sources, self._parts, strict=True) if not parts
                ]:
                    for source, records in (await reader.poll(lacking)).items():
                        shard = self._sources.index(source)
                        for data, offset in self._assemblers[shard].feed(records):
                            self._keep(shard, load(data, ShardPart), offset)
                yield self._complete()

    def _keep(self, shard: int, part: ShardPart, offset: int) -> None:
        awaited = self._awaited[shard]
        if part.turn > awaited:
            raise Halted(
                f"shard {shard}'s part of turn {awaited} expired before it was scored. Backfill a new --app"
            )
        if part.turn == awaited:
            self._parts[shard].append((part, offset))
            self._awaited[shard] += self._layout.shards

    def _complete(self) -> list[tuple[Entry, Columns]]:
        complete, events = [], 0
        while all(self._parts) and events < MAX_EVENTS:
            parts, offsets = zip(*(parts.popleft() for parts in self._parts), strict=True)
            entry = parts[self._scorer].entry
            complete.append((entry, join([part.prior for part in parts])))
            events += len(entry.keys)
            self.progress = Progress(entry.turn + self._layout.shards, list(offsets))
        return complete
