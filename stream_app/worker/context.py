"""What the stages of one worker share."""

import asyncio
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from stream_app.model import Model
from stream_app.observe.observer import Observer
from stream_app.protocol.layout import HISTORY, Layout
from stream_app.protocol.records import Offsets, Serving
from stream_app.scoring.catalog import ModelCatalog
from stream_app.scoring.scorer import Scorer
from stream_app.worker.overrides.app import App
from stream_app.worker.overrides.store import BatchStore, TablePartition

HISTORY_BUFFER_MB, LEDGER_BUFFER_MB, LEAST_BUFFER_MB = 32, 16, 4  # RocksDB's memory for recent writes
LEDGER_INDEX_MB = 16


@dataclass
class Context:
    layout: Layout
    app: App
    stores: dict[str, BatchStore]  # by the role of their changelog
    model: Model  # the one given at start; the journal says which one serves
    catalog: ModelCatalog
    observer: Observer
    cache_bytes: int
    skip_expired: bool
    offsets: Offsets = field(default_factory=dict)  # of the inputs, as intake on this worker last committed
    stopping: bool = False  # intake takes no more, and shards save what they have
    intake_paused: bool = False
    _scorers: dict[Serving, Scorer] = field(default_factory=dict)

    def table(self, role: str, number: int) -> AbstractContextManager[TablePartition]:
        _, topic_id = self.layout.manifest.topics[role]
        if role != HISTORY:
            return self.stores[role].open(
                number, topic_id, buffer_mb=LEDGER_BUFFER_MB, index_mb=LEDGER_INDEX_MB
            )
        buffer_mb = max(HISTORY_BUFFER_MB // self.layout.shards, LEAST_BUFFER_MB)
        return self.stores[role].open(number, topic_id, buffer_mb=buffer_mb)

    async def scorer(self, serving: Serving) -> Scorer:
        """Loading happens off the event loop. The last two are kept: stages reach a swap one by one."""
        if serving not in self._scorers:
            scorer = await asyncio.to_thread(self.catalog.scorer_or_first, serving.model, serving.shadow)
            self._scorers = dict(list(self._scorers.items())[-1:]) | {serving: scorer}
        if self.observer.scorer is not self._scorers[serving]:
            self.observer.serving(self._scorers[serving])
        return self._scorers[serving]
