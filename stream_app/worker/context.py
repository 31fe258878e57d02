"""What the stages of one worker share."""

import asyncio
from dataclasses import dataclass, field

from stream_app.model import Model
from stream_app.scorer import Scorer
from stream_app.web.observer import Observer
from stream_app.worker.layout import Layout
from stream_app.worker.library import Library
from stream_app.worker.overrides.app import App
from stream_app.worker.overrides.store import BatchStore
from stream_app.worker.records import Serving


@dataclass
class Context:
    layout: Layout
    app: App
    intake_table: BatchStore
    history_table: BatchStore
    model: Model  # the one given at start; the journal says which one serves
    library: Library
    observer: Observer
    cache_bytes: int
    skip_expired: bool
    _scorers: dict[Serving, Scorer] = field(default_factory=dict)

    async def scorer(self, serving: Serving) -> Scorer:
        """Loading happens off the event loop. The last two are kept: stages reach a swap one by one."""
        if serving not in self._scorers:
            scorer = await asyncio.to_thread(self.library.scorer_or_first, serving)
            self._scorers = dict(list(self._scorers.items())[-1:]) | {serving: scorer}
        if self.observer.scorer is not self._scorers[serving]:
            self.observer.serving(self._scorers[serving])
        return self._scorers[serving]
